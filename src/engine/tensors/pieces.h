// A large tensor crosses between a GPU and the host a piece at a time, so neither side needs room for a copy.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace dpcheck {

// Whether it is copied in pieces: it is large, dense, contiguous and of a common floating-point dtype.
bool goes_in_pieces(const at::Tensor& tensor);

// The tensor where it lies if it goes in pieces, and otherwise in the form of a record, on the CPU.
at::Tensor readable(const at::Tensor& tensor);

// Flat views. Tensors of one size are cut alike.
std::vector<at::Tensor> pieces_of(const at::Tensor& tensor);

// is_cuda() cannot tell, since it is true on virtual GPUs too.
bool is_on_real_gpu(const at::Tensor& tensor);

// Both go through pinned memory, where the GPU is real.
at::Tensor piece_to_host(const at::Tensor& piece);
at::Tensor piece_to_gpu(const at::Tensor& piece, c10::Device gpu);

}  // namespace dpcheck
