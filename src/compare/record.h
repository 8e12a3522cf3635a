// The tensors of one run, as safetensors in a file in memory.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "trial/descriptor.h"

namespace dpcheck {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// A dense, real, contiguous copy on the CPU, as a record holds it.
at::Tensor snapshot(const at::Tensor& tensor);

// Takes snapshots, and frees each once it is written.
Descriptor write_record(NamedTensors tensors);

// In the order of writing. The tensors are read-only views of the file.
NamedTensors read_record(const Descriptor& file);

// Changes with the shape and with any bit of the values.
uint64_t digest(const at::Tensor& tensor);
uint64_t mix_digests(uint64_t first, uint64_t second);

}  // namespace dpcheck
