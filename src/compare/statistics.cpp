#include "compare/statistics.h"

#include <ATen/ATen.h>

#include <cmath>

#include "compare/record.h"
#include "compare/sums.h"

namespace dpcheck {
namespace {

// Whether its memory holds its values as they are.
bool is_readable(const at::Tensor& tensor) {
  return tensor.has_storage() && !tensor.is_neg() && !tensor._is_zerotensor();
}

ErrorSums sums_by_fastest_way(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.numel() == 0) return {};
  std::optional<ErrorSums> sums;
  if (is_readable(reference) && is_readable(candidate)) {
    if (reference.is_cpu()) sums = sums_on_cpu(reference, candidate);
    if (reference.is_cuda()) sums = sums_on_gpu(reference, candidate);
  }
  return sums ? *sums : sums_by_operators(reference, candidate);
}

// Far above the dtype's rounding in a deep model, and far below any fault.
double slack(at::ScalarType dtype) {
  if (dtype == at::kDouble) return 1e-9;
  if (dtype == at::kFloat) return 2e-5;
  return at::isFloatingType(dtype) ? 2e-2 : 0;
}

}  // namespace

ErrorStatistics error_statistics(const at::Tensor& reference, const at::Tensor& candidate) {
  TORCH_CHECK(reference.sizes() == candidate.sizes(), "cannot compare a tensor of shape ", reference.sizes(),
              " with one of shape ", candidate.sizes());
  TORCH_CHECK(reference.device() == candidate.device(), "cannot compare a tensor on ", reference.device(),
              " with one on ", candidate.device());
  const ErrorSums sums = sums_by_fastest_way(reference, candidate);
  return {.norm_l2 = std::sqrt(sums.norm_squares),
          .norm_max = sums.norm_max,
          .error_l2 = std::sqrt(sums.error_squares),
          .error_max = sums.error_max,
          .reference_nans = sums.reference_nans,
          .unmatched = sums.unmatched};
}

bool nearly_equal(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.sizes() != candidate.sizes()) return false;
  const ErrorStatistics found = error_statistics(snapshot(reference), snapshot(candidate));
  // A mask of -1e9 must not hide errors in the entries beside it.
  const double scale = std::min(found.norm_max, 1e4);
  return found.unmatched == 0 && found.error_max <= slack(reference.scalar_type()) * scale;
}

at::Tensor occurs_in(const at::Tensor& values, const at::Tensor& pool) {
  const auto finite = [](const at::Tensor& tensor) {
    return snapshot(tensor).to(at::kDouble).flatten().nan_to_num().clamp(-kMaskValue, kMaskValue);
  };
  const at::Tensor wanted = finite(values);
  if (pool.numel() == 0 || wanted.numel() == 0) return at::zeros_like(wanted, at::kBool);
  const at::Tensor sorted = std::get<0>(finite(pool).sort());
  const at::Tensor above = at::searchsorted(sorted, wanted).clamp_max(sorted.numel() - 1);
  const at::Tensor gap =
      at::minimum((sorted.take(above) - wanted).abs(), (sorted.take((above - 1).clamp_min(0)) - wanted).abs());
  const double typical = std::min(wanted.abs().mean().item<double>(), 1e4);
  return gap <= (wanted.abs() + typical) * slack(values.scalar_type());
}

}  // namespace dpcheck
