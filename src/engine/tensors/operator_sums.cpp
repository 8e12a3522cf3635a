#include <ATen/ATen.h>

#include <algorithm>

#include "engine/tensors/sums.h"

namespace dpcheck {
namespace {

// 16 MiB in float64, and a few such temporaries live at once.
constexpr int64_t kLargestPiece = 1 << 21;

ErrorSums sums_of_piece(const at::Tensor& reference, const at::Tensor& candidate) {
  const at::Tensor wanted = reference.detach().to(at::kDouble);
  const at::Tensor got = candidate.detach().to(at::kDouble);
  const at::Tensor in_range = (wanted.abs() < kMaskValue) & (got.abs() < kMaskValue);
  const at::Tensor alike = (wanted.isnan() & got.isnan()) | ((wanted >= kMaskValue) & (got >= kMaskValue)) |
                           ((wanted <= -kMaskValue) & (got <= -kMaskValue));
  const at::Tensor size = at::where(in_range, wanted, 0.0).abs_();
  const at::Tensor error = at::where(in_range, got - wanted, 0.0).abs_();
  // One copy, since each waits for the device.
  const at::Tensor results = at::stack({size.square().sum(), size.max(), error.square().sum(), error.max(),
                                        wanted.isnan().sum(at::kDouble), (~(in_range | alike)).sum(at::kDouble)})
                                 .cpu();
  const double* result = results.const_data_ptr<double>();
  return {result[0], result[1], result[2], result[3], static_cast<int64_t>(result[4]), static_cast<int64_t>(result[5])};
}

}  // namespace

ErrorSums sums_by_operators(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.numel() == 0) return {};
  if (reference.numel() <= kLargestPiece) return sums_of_piece(reference, candidate);
  const at::IntArrayRef sizes = reference.sizes();
  const int64_t axis = std::ranges::find_if(sizes, [](int64_t size) { return size > 1; }) - sizes.begin();
  const int64_t step = std::max<int64_t>(1, kLargestPiece / (reference.numel() / sizes[axis]));
  ErrorSums sums;
  for (int64_t first = 0; first < sizes[axis]; first += step) {
    sums.merge(
        sums_by_operators(reference.slice(axis, first, first + step), candidate.slice(axis, first, first + step)));
  }
  return sums;
}

}  // namespace dpcheck
