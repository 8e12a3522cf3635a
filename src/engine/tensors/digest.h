#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck {

// A hash of the shape and of every bit of the values. A large tensor on a real GPU is hashed there, by another method,
// so its digest can only be compared with another from a GPU.
uint64_t digest(const at::Tensor& tensor);
uint64_t mix_digests(uint64_t first, uint64_t second);

}  // namespace dpcheck
