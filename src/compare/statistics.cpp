#include "compare/statistics.h"

#include <ATen/ATen.h>

#include <cmath>

#include "compare/record.h"

namespace dpcheck {
namespace {

constexpr double kMaskValue = 1e30;

template <class Reference, class Candidate>
ErrorStatistics accumulate(const Reference* reference, const Candidate* candidate, int64_t count) {
  ErrorStatistics sums;
  for (int64_t i = 0; i < count; ++i) {
    const double wanted = reference[i];
    const double got = candidate[i];
    if (std::abs(wanted) < kMaskValue && std::abs(got) < kMaskValue) {
      sums.norm_l2 += wanted * wanted;
      sums.norm_max = std::max(sums.norm_max, std::abs(wanted));
      sums.error_l2 += (got - wanted) * (got - wanted);
      sums.error_max = std::max(sums.error_max, std::abs(got - wanted));
    } else if (std::isnan(wanted)) {
      ++sums.reference_nans;
      sums.unmatched += std::isnan(got) ? 0 : 1;
    } else {
      const bool both_masked = std::abs(wanted) >= kMaskValue && std::abs(got) >= kMaskValue;
      sums.unmatched += both_masked && std::signbit(wanted) == std::signbit(got) ? 0 : 1;
    }
  }
  sums.norm_l2 = std::sqrt(sums.norm_l2);
  sums.error_l2 = std::sqrt(sums.error_l2);
  return sums;
}

template <class Body>
ErrorStatistics with_data(const at::Tensor& tensor, Body body) {
  if (tensor.scalar_type() == at::kFloat) return body(tensor.contiguous().const_data_ptr<float>());
  return body(tensor.to(at::kDouble).contiguous().const_data_ptr<double>());
}

// Far above the dtype's rounding in a deep model, and far below any fault.
double slack(at::ScalarType dtype) {
  if (dtype == at::kDouble) return 1e-9;
  if (dtype == at::kFloat) return 2e-5;
  return at::isFloatingType(dtype) ? 2e-2 : 0;
}

}  // namespace

ErrorStatistics error_statistics(const at::Tensor& reference, const at::Tensor& candidate) {
  TORCH_CHECK(reference.sizes() == candidate.sizes());
  return with_data(reference, [&](const auto* wanted) {
    return with_data(candidate, [&](const auto* got) { return accumulate(wanted, got, reference.numel()); });
  });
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
