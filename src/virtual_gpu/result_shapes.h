// The sizes, strides and dtypes of an operator's results, without its arithmetic.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dpcheck::virtual_gpu {

/// Replaces the arguments, which are all of `stack` and are meta tensors, by the results. False if the shapes cannot be
/// inferred: they depend on values, the arguments are wrong, or the operator is not covered.
bool infer_result_shapes(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace dpcheck::virtual_gpu
