#include "engine/tensors/pieces.h"

#include <ATen/ATen.h>

#include "engine/devices/devices.h"

#include "engine/tensors/record.h"

namespace dpcheck {
namespace {

constexpr int64_t kLeastForPieces = int64_t{1} << 16U;  // elements
constexpr int64_t kPieceElements = int64_t{1} << 21U;

at::Tensor pinned_copy(const at::Tensor& piece) {
  return at::empty(piece.sizes(), at::TensorOptions(piece.scalar_type()).pinned_memory(true)).copy_(piece);
}

}  // namespace

bool goes_in_pieces(const at::Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  const bool common = dtype == at::kDouble || dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
  return common && tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.numel() >= kLeastForPieces &&
         tensor.is_contiguous() && !tensor.is_neg() && !tensor.key_set().has(c10::DispatchKey::Python);
}

at::Tensor readable(const at::Tensor& tensor) { return goes_in_pieces(tensor) ? tensor.detach() : storable(tensor); }

std::vector<at::Tensor> pieces_of(const at::Tensor& tensor) { return tensor.detach().view(-1).split(kPieceElements); }

bool is_on_real_gpu(const at::Tensor& tensor) { return tensor.is_cuda() && !has_virtual_gpus(); }

at::Tensor piece_to_host(const at::Tensor& piece) { return is_on_real_gpu(piece) ? pinned_copy(piece) : piece.cpu(); }

at::Tensor piece_to_gpu(const at::Tensor& piece, c10::Device gpu) {
  return pinned_copy(piece).to(gpu, /*non_blocking=*/true);
}

}  // namespace dpcheck
