#include "supervisor/judge/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace dpcheck {
namespace {

constexpr double kFloat32Step = 0x1p-23;
constexpr double kSigmas = 4;
constexpr double kSigmasForFew = 8;  // the norm of a few entries scatters more
constexpr int64_t kFew = 32;

}  // namespace

double Bound::excess(const TensorError& error) const {
  const auto ratio = [](double found, double allowed) { return found == 0 ? 0 : found / allowed; };
  return std::max(ratio(error.error_l2, l2), ratio(error.error_max, max));
}

void Noise::add(const std::vector<TensorError>& errors) {
  ++samples_;
  for (const TensorError& error : errors) {
    Squares& sum = sums_[{error.step, error.role, error.name}];
    // Where rounding alone overflows or changes a shape, this precision cannot judge the tensor.
    const double unbounded =
        error.mismatch == TensorError::Mismatch::none ? 0 : std::numeric_limits<double>::infinity();
    sum.l2 += error.error_l2 * error.error_l2 + unbounded;
    sum.max += error.error_max * error.error_max + unbounded;
  }
}

Bound Noise::bound(const TensorError& error, double scale) const {
  const auto found = sums_.find({error.step, error.role, error.name});
  const Squares sum = found == sums_.end() ? Squares() : found->second;
  // A bias before a softmax has no gradient but what is left when large terms cancel.
  const bool is_gradient = error.role == TensorRole::gradient;
  const bool truly_zero =
      error.norm_l2 == 0 || (is_gradient && error.norm_l2 <= (float64_truth_ ? 1e-9 : 1e-5) * scale);
  const double residue = !is_gradient ? 0 : truly_zero ? kFloat32Step * scale : 1e-13 * scale;
  const auto limit = [&](double squares, double norm) {
    const double sigma = std::max({std::sqrt(squares / std::max(samples_, 1)), kFloat32Step * norm, residue});
    return (error.elements < kFew ? kSigmasForFew : kSigmas) * sigma;
  };
  return {limit(sum.l2, error.norm_l2), limit(sum.max, error.norm_max), truly_zero};
}

std::map<int, double> largest_gradients(const std::vector<TensorError>& errors) {
  std::map<int, double> largest;
  for (const TensorError& error : errors) {
    double& scale = largest[error.step];
    if (error.role == TensorRole::gradient) scale = std::max(scale, error.norm_l2);
  }
  return largest;
}

}  // namespace dpcheck
