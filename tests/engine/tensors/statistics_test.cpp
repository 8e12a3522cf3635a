#include "engine/tensors/statistics.h"

#include <cfloat>
#include <cmath>

#include "engine/tensors/rough_match.h"
#include "tensors.h"

namespace dpcheck {
namespace {

TEST(Statistics, AgreeWithLibTorchsNorms) {
  const std::array dtypes{at::kDouble, at::kFloat, at::kBFloat16, at::kLong};
  for_seeds(50, [&](Dice& dice) {
    const int rows = dice.between(1, 30);
    const at::Tensor reference = (numbered({3, rows}).sin() * 9).t().to(dtypes[dice.between(0, 3)]);
    const at::Tensor candidate = (numbered({rows, 3}).cos() * 9).to(dtypes[dice.between(0, 3)]);
    const at::Tensor exact = reference.to(at::kDouble);
    const at::Tensor error = candidate.to(at::kDouble) - exact;
    const ErrorStatistics found = error_statistics(reference, candidate);
    EXPECT_NEAR(found.norm_l2, exact.norm().item<double>(), 1e-10);
    EXPECT_NEAR(found.error_l2, error.norm().item<double>(), 1e-10);
    EXPECT_EQ(found.norm_max, exact.abs().max().item<double>());
    EXPECT_EQ(found.error_max, error.abs().max().item<double>());
    EXPECT_EQ(found.unmatched, 0);
  });
}

TEST(Statistics, NaNsAndMasksInTheSamePlacesStayOutOfTheNorms) {
  const ErrorStatistics found =
      error_statistics(reals({NAN, INFINITY, -DBL_MAX, 3}), reals({NAN, INFINITY, -FLT_MAX, 4}).to(at::kFloat));
  EXPECT_EQ(found.unmatched, 0);
  EXPECT_EQ(found.reference_nans, 1);
  EXPECT_EQ(found.norm_l2, 3);
  EXPECT_EQ(found.error_l2, 1);
}

TEST(Statistics, InOtherPlacesTheyAreCounted) {
  EXPECT_EQ(
      error_statistics(reals({NAN, 1, 1, INFINITY, INFINITY}), reals({1, NAN, INFINITY, -INFINITY, NAN})).unmatched, 5);
}

TEST(Statistics, NearlyEqualAllowsOnlyTheDtypesRounding) {
  const at::Tensor values = reals({1, 2});
  EXPECT_TRUE(nearly_equal(values, values + 1e-12));
  EXPECT_FALSE(nearly_equal(values, values + 1e-6));
  EXPECT_TRUE(nearly_equal(values.to(at::kFloat), (values + 1e-6).to(at::kFloat)));
  EXPECT_FALSE(nearly_equal(values, values.view({1, 2})));
  EXPECT_FALSE(nearly_equal(reals({-1e9, 1}), reals({-1e9, 1.01})));
}

TEST(Statistics, ValuesAreFoundInAValueSetOfAnyLayout) {
  EXPECT_TRUE(
      same(ValueSet(numbered({2, 3})).holds(reals({5 + 1e-12, 2.5, 0, 9})), integers({1, 0, 1, 0}).to(at::kBool)));
}

}  // namespace
}  // namespace dpcheck
