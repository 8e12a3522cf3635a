#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck {

// Changes with the shape and with any bit of the values. That of a large tensor on a real GPU is computed there, and
// can only be held against another such.
uint64_t digest(const at::Tensor& tensor);
uint64_t mix_digests(uint64_t first, uint64_t second);

}  // namespace dpcheck
