// Note [Shapes only]
// In this mode a large floating-point tensor is hollow: it is charged to its device as usual, but its pages are mapped
// and never written, so it reads as zeros and costs the host nothing. An operator that reads or makes a hollow tensor
// only works out the shapes of its results, which are zeros too. Every other operator really runs, so that lengths,
// indices and masks keep their values.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace dpcheck::virtual_gpu {

void set_shapes_only(bool on);
bool shapes_only();

/// Whether a floating-point tensor with this many elements is hollow at present.
bool hollow_size(int64_t elements);

/// Also true of a small view of a hollow tensor.
bool is_hollow(const at::Tensor& tensor);

/// Each returns false, having done nothing, if the call cannot be skipped and must really run.
bool skip_operator(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Device device);
bool skip_copy(const at::Tensor& to, const at::Tensor& from);
bool skip_collective(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments);

}  // namespace dpcheck::virtual_gpu
