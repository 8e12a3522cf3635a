#include "engine/tensors/fold.h"

#include <ATen/ATen.h>

#include <random>

namespace dpcheck {
namespace {

constexpr int64_t kSums = 4099;      // a prime, so that no row or column of a layer falls into one sum
constexpr int64_t kRowsAtOnce = 64;  // they stay in the cache

}  // namespace

at::Tensor fold(const at::Tensor& tensor) {
  const bool is_wide = tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble;
  if (!is_wide || tensor.layout() != at::kStrided || tensor.numel() < 16 * kSums) return tensor;
  const at::Tensor flat = tensor.detach().reshape(-1);
  const int64_t rows = flat.numel() / kSums;
  std::mt19937 random(rows);
  std::vector<double> drawn(rows);
  for (double& sign : drawn) sign = random() % 2 == 0 ? 1 : -1;
  const at::Tensor signs = at::tensor(drawn, at::kDouble).to(flat.device());
  const at::Tensor table = flat.narrow(0, 0, rows * kSums).view({rows, kSums});
  const at::Tensor sums = at::zeros({kSums}, flat.options().dtype(at::kDouble));
  for (int64_t row = 0; row < rows; row += kRowsAtOnce)
    sums.addmv_(table.slice(0, row, row + kRowsAtOnce).to(at::kDouble).t(), signs.slice(0, row, row + kRowsAtOnce));
  sums.narrow(0, 0, flat.numel() % kSums).add_(flat.slice(0, rows * kSums).to(at::kDouble));
  return sums.to(tensor.scalar_type());
}

}  // namespace dpcheck
