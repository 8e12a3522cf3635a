#include "supervisor/check/coverage.h"

#include "support.h"

namespace dpcheck {
namespace {

JudgedTensor compared(TensorRole role, const std::string& name, double norm, double bound) {
  return {{.role = role, .name = name, .norm_l2 = norm}, {bound, bound, norm == 0}};
}

ScenarioResult covered_by(std::vector<JudgedTensor> tensors) {
  ScenarioResult result;
  add_coverage({.tensors = std::move(tensors)}, result);
  return result;
}

TEST(Coverage, TheLeastSensitiveGradientIsTheSmallestErrorCaught) {
  const ScenarioResult result =
      covered_by({compared(TensorRole::output, "output", 1, 0.05), compared(TensorRole::gradient, "a", 2, 1e-6),
                  compared(TensorRole::gradient, "b", 2, 1e-4), compared(TensorRole::gradient, "zero", 0, 1)});
  EXPECT_EQ(result.verdict(), Verdict::consistent);
  EXPECT_EQ(result.coverage.gradients, 3);
  EXPECT_DOUBLE_EQ(result.coverage.smallest_error, 5e-5);
}

TEST(Coverage, ABoundAboveATenthOfTheSignalIsInconclusive) {
  EXPECT_EQ(covered_by({compared(TensorRole::gradient, "a", 1, 0.09)}).verdict(), Verdict::consistent);
  EXPECT_EQ(covered_by({compared(TensorRole::gradient, "a", 1, 0.11)}).verdict(), Verdict::inconclusive);
}

TEST(Coverage, NothingButZerosIsInconclusive) {
  EXPECT_EQ(covered_by({}).verdict(), Verdict::inconclusive);
  EXPECT_EQ(covered_by({compared(TensorRole::output, "output", 1, 1e-6), compared(TensorRole::gradient, "a", 0, 0)})
                .verdict(),
            Verdict::inconclusive);
}

TEST(Coverage, AgreeingOnNaNIsInconclusive) {
  JudgedTensor loss = compared(TensorRole::loss, "loss", 1, 1e-6);
  loss.error.not_finite = 1;
  EXPECT_TRUE(
      contains(covered_by({loss, compared(TensorRole::gradient, "a", 1, 1e-6)}).doubts.at(0), "NaN on one device"));
}

}  // namespace
}  // namespace dpcheck
