// Note [Tolerances]
// No fixed tolerance serves float64, float32 and bfloat16, shallow and deep. So the bound for each tensor comes from
// its own rounding noise: how far runs on one device, with weights one rounding step apart, lie from the truth.
// The run under test never affects its own bound. docs/tolerances.md has the rule in full.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "protocol/observation.h"

namespace dpcheck {

struct Bound {
  double l2 = 0;
  double max = 0;
  bool truly_zero = false;  // the tensor is nothing but rounding

  // Above 1 is a failure.
  double excess(const TensorError& error) const;
};

class Noise {
 public:
  explicit Noise(bool float64_truth) : float64_truth_(float64_truth) {}

  // The errors of one more run on one device.
  void add(const std::vector<TensorError>& errors);
  int samples() const { return samples_; }

  // `scale` is the norm of the step's largest gradient.
  Bound bound(const TensorError& error, double scale) const;

 private:
  struct Squares {
    double l2 = 0;
    double max = 0;
  };

  bool float64_truth_;
  int samples_ = 0;
  std::map<std::tuple<int, TensorRole, std::string>, Squares> sums_;
};

// By step.
std::map<int, double> largest_gradients(const std::vector<TensorError>& errors);

}  // namespace dpcheck
