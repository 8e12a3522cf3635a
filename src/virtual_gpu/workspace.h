// What a card's kernels allocate besides their results. The formulas follow an H100's: docs/memory.md has the errors.
#pragma once

#include <ATen/core/function_schema.h>

#include <span>

namespace dpcheck::virtual_gpu {

/// For the time of one call.
int64_t workspace_bytes(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments);
void take_workspace(const c10::FunctionSchema& schema, c10::Device device, int64_t bytes);

/// cuBLAS keeps one for each thread and stream, from their first product on.
void keep_blas_workspace(const c10::FunctionSchema& schema, c10::Device device);

}  // namespace dpcheck::virtual_gpu
