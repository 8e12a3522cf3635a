// The sizes, strides and dtypes of an operator's results, without its arithmetic.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dpcheck::virtual_gpu {

/// Replaces the arguments, which are all of `stack` and are meta tensors, by the results. False if there is no way to
/// them: they depend on values, the arguments are wrong, or the operator is a rare one.
bool infer_result_shapes(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace dpcheck::virtual_gpu
