// Puts our kernels into LibTorch's dispatcher, over any that a CUDA build has.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/operator_name.h>

namespace dpcheck::virtual_gpu {

void install_kernels();

/// Overrides the CUDA kernels of libraries loaded since the last call, such as torchvision's. The dispatcher holds its
/// lock while it announces an operator, so this is done later, from the next kernel or allocation.
void shadow_new_operators();

/// Registers a kernel for the life of the process.
void register_kernel(const c10::OperatorName& name, c10::DispatchKey key, c10::KernelFunction kernel);

// Each is defined in the file of that name.
void install_collectives();
void install_python_ops();

}  // namespace dpcheck::virtual_gpu
