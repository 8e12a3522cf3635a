#include "engine/tensors/statistics.h"

#include <ATen/ATen.h>

#include <cmath>

#include "engine/tensors/sums.h"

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

}  // namespace dpcheck
