// Three ways to compute the ErrorSums of two tensors of one shape on one device. The CPU's and the GPU's return nothing
// for inputs that they do not support.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>

#include <optional>

#include "engine/tensors/error_sums.h"

namespace dpcheck {

// Walks both tensors in the order that suits their memory, with dimensions joined where both allow it.
at::TensorIterator pairs_of_entries(const at::Tensor& reference, const at::Tensor& candidate);

// For the common dtypes. The result does not depend on the number of threads.
std::optional<ErrorSums> sums_on_cpu(const at::Tensor& reference, const at::Tensor& candidate);

// For floating-point tensors on a real GPU, if the kernel was built, is loaded and runs there.
std::optional<ErrorSums> sums_on_gpu(const at::Tensor& reference, const at::Tensor& candidate);

// For any real dtype on any device, a piece of bounded size at a time.
ErrorSums sums_by_operators(const at::Tensor& reference, const at::Tensor& candidate);

}  // namespace dpcheck
