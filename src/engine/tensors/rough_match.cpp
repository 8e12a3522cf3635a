#include "engine/tensors/rough_match.h"

#include <ATen/ATen.h>

#include "engine/tensors/error_sums.h"
#include "engine/tensors/pieces.h"
#include "engine/tensors/record.h"
#include "engine/tensors/statistics.h"

namespace dpcheck {
namespace {

// A relative tolerance: far above the dtype's rounding in a deep model, and far below any fault.
double slack(at::ScalarType dtype) {
  if (dtype == at::kDouble) return 1e-9;
  if (dtype == at::kFloat) return 2e-5;
  return at::isFloatingType(dtype) ? 2e-2 : 0;
}

at::Tensor finite_values(const at::Tensor& tensor) {
  const at::Tensor plain = goes_in_pieces(tensor) && is_on_real_gpu(tensor) ? tensor.detach() : storable(tensor);
  return plain.to(at::kDouble).flatten().nan_to_num().clamp_(-kMaskValue, kMaskValue);
}

}  // namespace

bool nearly_equal(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.sizes() != candidate.sizes()) return false;
  const ErrorStatistics found = error_statistics(storable(reference), storable(candidate));
  // A mask of -1e9 must not hide errors in the entries beside it.
  const double scale = std::min(found.norm_max, 1e4);
  return found.unmatched == 0 && found.error_max <= slack(reference.scalar_type()) * scale;
}

ValueSet::ValueSet(const at::Tensor& tensor) : sorted_(std::get<0>(finite_values(tensor).sort())) {}

at::Tensor ValueSet::holds(const at::Tensor& values) const {
  const at::Tensor wanted = finite_values(values).to(sorted_.device());
  if (sorted_.numel() == 0 || wanted.numel() == 0) return at::zeros(wanted.sizes(), at::kBool);
  const at::Tensor above = at::searchsorted(sorted_, wanted).clamp_max(sorted_.numel() - 1);
  const at::Tensor gap =
      at::minimum((sorted_.take(above) - wanted).abs(), (sorted_.take((above - 1).clamp_min(0)) - wanted).abs());
  const double typical = std::min(wanted.abs().mean().item<double>(), 1e4);
  return (gap <= (wanted.abs() + typical) * slack(values.scalar_type())).cpu();
}

}  // namespace dpcheck
