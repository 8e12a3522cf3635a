// A large model's gradients are recorded as short sums of their entries, with random signs. That is linear, and keeps
// the L2 norm of a gradient and of any error in it to within a few percent, so the same bounds apply.
#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck {

// Small tensors, and those of half precision, come back as they are.
at::Tensor fold(const at::Tensor& tensor);

}  // namespace dpcheck
