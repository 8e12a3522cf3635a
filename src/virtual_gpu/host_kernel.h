// The ways in which an operator's CPU kernel can serve a virtual GPU.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/function_schema.h>

namespace dpcheck::virtual_gpu {

/// Applies CUDA's rules, then runs the kernel of `host_key` on aliases.
c10::KernelFunction aliasing_kernel(const c10::FunctionSchema& schema, c10::DispatchKey host_key);

/// Runs the kernel of `host_key` on the virtual tensors themselves.
c10::KernelFunction direct_kernel(c10::DispatchKey host_key);

/// Fails as a real GPU does when CUDA lacks the operator.
c10::KernelFunction absent_kernel();

/// Refuses the operator, which a real GPU would run.
c10::KernelFunction refusing_kernel();

/// For operators that have no kernel of their own on a virtual GPU: aliasing_kernel() if the CPU has one.
c10::KernelFunction fallback_kernel(c10::DispatchKey host_key);

}  // namespace dpcheck::virtual_gpu
