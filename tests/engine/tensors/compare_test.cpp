#include "engine/tensors/compare.h"

#include "tensors.h"

namespace dpcheck {
namespace {

using Mismatch = TensorError::Mismatch;

NamedTensors holding(TensorRole role, const at::Tensor& tensor) { return {{record_name(0, role, "x"), tensor}}; }

TensorError error_between(TensorRole role, const std::vector<at::Tensor>& runs, const Compare& how = {}) {
  std::vector<NamedTensors> records;
  records.reserve(runs.size());
  for (const at::Tensor& tensor : runs) records.push_back(tensor.defined() ? holding(role, tensor) : NamedTensors());
  return compare_records(records, how).at(0);
}

TEST(Records, ErrorsComeByStepAndThenByCause) {
  const at::Tensor one = reals({1});
  const NamedTensors record{{record_name(1, TensorRole::output, "later"), one},
                            {record_name(0, TensorRole::gradient, "a/b"), one},
                            {gradient_sample_name(0), one},
                            {record_name(0, TensorRole::output, "output", 1), one}};
  std::vector<std::string> names;
  for (const TensorError& error : compare_records({record, record}, {})) names.push_back(error.name);
  EXPECT_EQ(names, (std::vector<std::string>{"output of call 2", "a/b", "later"}));
}

TEST(Records, ShapesDtypesAndNaNsAreExact) {
  const at::Tensor values = numbered({2, 3});
  EXPECT_EQ(error_between(TensorRole::output, {values, values.t()}).detail, "shape (3, 2), not (2, 3)");
  EXPECT_EQ(error_between(TensorRole::output, {values, values / 0}).mismatch, Mismatch::not_finite);
  EXPECT_EQ(error_between(TensorRole::output, {values, values.to(at::kFloat)}).mismatch, Mismatch::none);
  EXPECT_EQ(error_between(TensorRole::output, {values, values.to(at::kFloat)}, {.same_dtypes = true}).mismatch,
            Mismatch::dtype);
}

TEST(Records, OnlyAGradientThatIsAbsentCountsAsZero) {
  EXPECT_EQ(error_between(TensorRole::buffer, {reals({0}), {}}).mismatch, Mismatch::missing);
  EXPECT_EQ(error_between(TensorRole::buffer, {{}, reals({0})}).mismatch, Mismatch::extra);
  EXPECT_EQ(error_between(TensorRole::gradient, {{}, reals({0})}).mismatch, Mismatch::none);
  EXPECT_EQ(error_between(TensorRole::gradient, {reals({3, 4}), {}}).error_l2, 5);
}

TEST(Records, OneOutputForEachReplicaIsLeftToTheLoss) {
  EXPECT_EQ(error_between(TensorRole::output, {at::ones({}), at::ones({2})}).mismatch, Mismatch::per_replica);
  EXPECT_EQ(error_between(TensorRole::loss, {at::ones({}), at::ones({2})}).mismatch, Mismatch::shape);
}

TEST(Records, TheRanksLossIsTheirMean) {
  EXPECT_EQ(error_between(TensorRole::loss, {reals({2}), reals({1}), reals({4})}).error_l2, 0.5);
}

TEST(Records, RanksMayHoldTheirRowsInAnyOrder) {
  EXPECT_EQ(error_between(TensorRole::output, {reals({1, 2, 3}), reals({3, 1}), reals({2.5})}, {.pool_outputs = true})
                .error_l2,
            0.5);
}

TEST(Records, AFitFindsTheWeightOfEachShardsLoss) {
  const at::Tensor first = numbered({40}).sin();
  const at::Tensor second = numbered({40}).sqrt();
  const TermFit fit = fit_terms(
      {{gradient_sample_name(1), first * 0.75 + second * 0.25}}, {{gradient_sample_name(1), (first + second) / 2}},
      {{{term_name(1, 0, 0), first}, {term_name(0, 0, 0), second}}, {{term_name(1, 1, 0), second}}}, 1);
  ASSERT_EQ(fit.terms.size(), 2);
  EXPECT_NEAR(fit.terms[1].wanted, 0.25, 1e-9);
  EXPECT_NEAR(fit.terms[1].got, 0.5, 1e-9);
  EXPECT_LT(fit.candidate_residual, 1e-9);
}

}  // namespace
}  // namespace dpcheck
