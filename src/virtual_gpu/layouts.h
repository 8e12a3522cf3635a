// Sparse and nested tensors, seen as a shape around a few dense tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace dpcheck::virtual_gpu {

inline bool is_dense(const at::Tensor& tensor) { return tensor.layout() == at::kStrided && !tensor.is_nested(); }

/// The dense tensors that hold the indices and values.
std::vector<at::Tensor> parts_of(const at::Tensor& tensor);

/// A tensor of the layout and shape of `like` around `parts`, on their device.
at::Tensor assemble(const at::Tensor& like, const std::vector<at::Tensor>& parts);

/// Gives a sparse tensor the shape of `like` and these parts.
void refill(const at::Tensor& sparse, const at::Tensor& like, const std::vector<at::Tensor>& parts);

}  // namespace dpcheck::virtual_gpu
