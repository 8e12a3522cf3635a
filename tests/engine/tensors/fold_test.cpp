#include "engine/tensors/fold.h"

#include "tensors.h"

namespace dpcheck {
namespace {

TEST(Fold, KeepsTheNormOfAnErrorOfAnyShape) {
  at::manual_seed(0);
  const at::Tensor gradient = at::randn({1024, 768}, at::kDouble);
  std::vector<at::Tensor> errors{gradient / 100, at::randn_like(gradient)};
  for (int i = 0; i < 3; ++i) errors.push_back(at::zeros_like(gradient));
  errors[2].select(0, 5).fill_(1);
  errors[3].select(1, 5).fill_(1);
  errors[4].view(-1).select(0, -1).fill_(1);
  for (const at::Tensor& error : errors) {
    const at::Tensor seen = fold(gradient + error) - fold(gradient);
    EXPECT_EQ(seen.numel(), 4099);
    EXPECT_NEAR((seen.norm() / error.norm()).item<double>(), 1, 0.1);
  }
}

TEST(Fold, KeepsNaNAndLeavesSmallTensorsAlone) {
  const at::Tensor gradient = at::zeros({100'000});
  gradient[77].fill_(NAN);
  EXPECT_TRUE(fold(gradient).isnan().any().item<bool>());
  const at::Tensor small = at::ones({100, 100});
  EXPECT_TRUE(fold(small).is_same(small));
}

}  // namespace
}  // namespace dpcheck
