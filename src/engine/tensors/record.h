// The tensors of one run, in a file in memory: one block of safetensors, or several, one after another.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "os/descriptor.h"

namespace dpcheck {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// Both return a dense, real, contiguous CPU tensor, as a record stores it. snapshot() always copies.
at::Tensor storable(const at::Tensor& tensor);
at::Tensor snapshot(const at::Tensor& tensor);

// The raw bytes of a result of storable().
std::string_view bytes_of(const at::Tensor& tensor);

// Both write one block. Each tensor must come from storable(), or satisfy goes_in_pieces().
void append_to_record(const Descriptor& file, const NamedTensors& tensors);
Descriptor write_record(const NamedTensors& tensors);

// In the order of writing. The tensors are read-only views of the file.
NamedTensors read_record(const Descriptor& file);

}  // namespace dpcheck
