#include "supervisor/judge/tolerance.h"

#include <cmath>

#include "supervisor/judge/outcome.h"
#include "support.h"

namespace dpcheck {
namespace {

constexpr double kStep = 0x1p-23;

TensorError gradient_off_by(double error, int64_t elements = 100, double norm = 1) {
  return {.role = TensorRole::gradient,
          .name = "weight",
          .elements = elements,
          .norm_l2 = norm,
          .norm_max = norm,
          .error_l2 = error,
          .error_max = error};
}

Noise noise_of(const std::vector<double>& errors) {
  Noise noise(true);
  for (const double error : errors) noise.add({gradient_off_by(error)});
  return noise;
}

bool fails(const Noise& noise, const TensorError& error) {
  return JudgedTensor{error, noise.bound(error, 1)}.differs();
}

TEST(Tolerance, IsFourTimesTheRootMeanSquareOfTheNoise) {
  const Noise noise = noise_of({1e-5, 7e-5});
  EXPECT_NEAR(noise.bound(gradient_off_by(0), 1).l2, 2e-4, 1e-12);
  EXPECT_FALSE(fails(noise, gradient_off_by(1.9e-4)));
  EXPECT_TRUE(fails(noise, gradient_off_by(2.1e-4)));
}

TEST(Tolerance, IsTwiceAsWideUnderThirtyTwoElements) {
  const Noise noise = noise_of({1e-5});
  EXPECT_DOUBLE_EQ(noise.bound(gradient_off_by(0, 31), 1).l2, 8e-5);
  EXPECT_DOUBLE_EQ(noise.bound(gradient_off_by(0, 32), 1).l2, 4e-5);
}

TEST(Tolerance, NeverFallsBelowOneRoundingStep) {
  EXPECT_DOUBLE_EQ(noise_of({0}).bound(gradient_off_by(0, 100, 3), 3).l2, 4 * kStep * 3);
  EXPECT_DOUBLE_EQ(noise_of({}).bound(gradient_off_by(0), 1).max, 4 * kStep);
}

TEST(Tolerance, TheCandidateHasNoSay) {
  const Noise noise = noise_of({1e-6});
  EXPECT_EQ(noise.bound(gradient_off_by(0.5), 1).l2, noise.bound(gradient_off_by(0), 1).l2);
}

TEST(Tolerance, EitherNormFails) {
  TensorError one_entry = gradient_off_by(0);
  one_entry.error_max = 1e-3;
  TensorError all_a_little = gradient_off_by(0);
  all_a_little.error_l2 = 1e-3;
  EXPECT_TRUE(fails(noise_of({1e-6}), one_entry));
  EXPECT_TRUE(fails(noise_of({1e-6}), all_a_little));
}

TEST(Tolerance, NoiseBelongsToOneTensorOfOneStep) {
  TensorError other = gradient_off_by(1e-3);
  other.name = "bias";
  TensorError later = gradient_off_by(1e-3);
  later.step = 1;
  EXPECT_FALSE(fails(noise_of({1e-3}), gradient_off_by(1e-3)));
  EXPECT_TRUE(fails(noise_of({1e-3}), other));
  EXPECT_TRUE(fails(noise_of({1e-3}), later));
}

TEST(Tolerance, AGradientThatCancelsIsJudgedByTheLargest) {
  EXPECT_TRUE(noise_of({}).bound(gradient_off_by(0, 100, 1e-17), 1).truly_zero);
  EXPECT_FALSE(fails(noise_of({}), gradient_off_by(1e-8, 100, 1e-17)));
  EXPECT_TRUE(fails(noise_of({}), gradient_off_by(1e-4, 100, 1e-17)));
}

TEST(Tolerance, ASmallGradientIsStillJudgedByItself) {
  EXPECT_TRUE(fails(noise_of({}), gradient_off_by(1e-8, 100, 1e-6)));
}

TEST(Tolerance, ShapesAreExactWhateverTheNoise) {
  TensorError error = gradient_off_by(0);
  error.mismatch = TensorError::Mismatch::shape;
  EXPECT_TRUE(fails(noise_of({1.0}), error));
}

TEST(Tolerance, WhatOverflowsOnOneDeviceCannotBeJudged) {
  TensorError overflow = gradient_off_by(0);
  overflow.mismatch = TensorError::Mismatch::not_finite;
  Noise noise(true);
  noise.add({overflow});
  EXPECT_TRUE(std::isinf(noise.bound(overflow, 1).l2));
  EXPECT_FALSE(fails(noise, overflow));
}

TEST(Tolerance, TheScaleOfAStepIsItsLargestGradient) {
  const TensorError output{.step = 1, .norm_l2 = 100};
  EXPECT_EQ(largest_gradients({gradient_off_by(0, 1, 5), gradient_off_by(0, 1, 2), output}),
            (std::map<int, double>{{0, 5}, {1, 0}}));
}

}  // namespace
}  // namespace dpcheck
