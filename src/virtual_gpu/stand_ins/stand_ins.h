// Kernels written for virtual GPUs, where the CPU has none or its own behaves differently.
// Most are made of other operators on the virtual tensors, which check the devices.
#pragma once

#include <torch/library.h>

namespace dpcheck::virtual_gpu {

// `cuda` registers aten operators under the CUDA key.
void install_attention(torch::Library& cuda);
void install_cells(torch::Library& cuda);
void install_core(torch::Library& cuda);
void install_long_packed();
void install_rnn();
void install_sync_batch_norm(torch::Library& cuda);

inline bool present(const std::optional<at::Tensor>& tensor) { return tensor && tensor->defined(); }

/// In the type that CUDA's kernels compute in: float32 for 16-bit floats.
inline at::Tensor widened(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16 ? tensor.to(at::kFloat) : tensor;
}

}  // namespace dpcheck::virtual_gpu
