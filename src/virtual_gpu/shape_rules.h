// The results of the heavy operators for which LibTorch has no Meta kernel in C++.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

namespace dpcheck::virtual_gpu {

/// As infer_result_shapes(), but leaves `stack` alone if the operator has no rule, and throws for wrong arguments.
bool apply_shape_rule(const c10::FunctionSchema& schema, torch::jit::Stack& stack);

}  // namespace dpcheck::virtual_gpu
