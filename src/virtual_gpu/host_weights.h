// A model is often built or loaded on the host. For a prediction its large weights are hollow there too: nothing
// initialises them, and a copy from a mapped checkpoint does not read the file.
#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck::virtual_gpu {

void install_host_weights();

/// Takes all the bytes of a mapped file.
void add_checkpoint(const at::Tensor& bytes);
bool lies_in_checkpoint(const at::Tensor& tensor);

/// Drops the values of a large floating-point tensor on the host that has its storage to itself. Returns whether it
/// has.
bool make_hollow(const at::Tensor& tensor);

}  // namespace dpcheck::virtual_gpu
