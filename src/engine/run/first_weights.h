// A step with an optimiser of its own moves the weights, and each step is compared from the same ones.
#pragma once

#include "engine/tensors/record.h"

namespace dpcheck {

class FirstWeights {
 public:
  FirstWeights() = default;
  // Most steps move nothing, so a large parameter is only watched, unless `copy_all`.
  FirstWeights(const NamedTensors& parameters, bool copy_all);

  // Puts back those that have moved, after showing each to `moved`.
  void restore(const std::function<void(const std::string& name, const at::Tensor&)>& moved);

  // One has moved that had no copy, so the steps since then are worthless.
  bool lost() const { return lost_; }

 private:
  struct First {
    std::string name;
    at::Tensor parameter;
    at::Tensor copy;
    uint64_t digest = 0;  // where there is no copy
  };

  std::vector<First> all_;
  bool lost_ = false;
};

}  // namespace dpcheck
