#include "engine/tensors/digest.h"

#include <ATen/ATen.h>

#include "engine/tensors/pieces.h"
#include "engine/tensors/record.h"

namespace dpcheck {
namespace {

uint64_t hash_bytes(const at::Tensor& plain) { return std::hash<std::string_view>()(bytes_of(plain)); }

// Sums of the bits, each word times an odd factor of its own. A changed word changes its sum, and several changes
// cancel only by a 64-bit coincidence.
at::Tensor checksums_on_gpu(const at::Tensor& tensor) {
  const at::ScalarType word = tensor.element_size() == 2 ? at::kShort : at::kInt;
  std::vector<at::Tensor> sums;
  at::Tensor factors;
  for (const at::Tensor& piece : pieces_of(tensor)) {
    const at::Tensor words = piece.view(word);
    if (!factors.defined()) {
      factors = at::arange(words.numel(), words.options().dtype(at::kLong)).mul_(0x1E3779B97F4A7C15);
      factors = factors.bitwise_xor(factors.bitwise_right_shift(29)).mul_(0x3F58476D1CE4E5B9).bitwise_or_(1);
    }
    sums.push_back((words * factors.narrow(0, 0, words.numel())).sum());
  }
  return at::stack(sums).cpu();
}

}  // namespace

uint64_t mix_digests(uint64_t first, uint64_t second) {
  return (first ^ second) * 0x9E3779B97F4A7C15ULL + (first >> 29U) + 1;
}

uint64_t digest(const at::Tensor& tensor) {
  const at::Tensor plain = goes_in_pieces(tensor) ? tensor : storable(tensor);
  uint64_t mixed = 0;
  if (!goes_in_pieces(plain)) {
    mixed = hash_bytes(plain);
  } else if (is_on_real_gpu(plain)) {
    mixed = hash_bytes(checksums_on_gpu(plain));
  } else {
    for (const at::Tensor& piece : pieces_of(plain)) mixed = mix_digests(mixed, hash_bytes(piece.cpu()));
  }
  for (const int64_t size : plain.sizes()) mixed = mix_digests(mixed, size);
  return mixed;
}

}  // namespace dpcheck
