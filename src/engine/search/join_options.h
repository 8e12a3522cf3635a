#pragma once

#include "engine/parallel/planned_split.h"

namespace dpcheck {

enum class Match {
  none,
  but_for_scalars,  // everything but some per-replica statistics, which only the loss can judge
  exact,
};

// Looks, for each part of the whole batch's output, for a join that rebuilds it from the shards' outputs.
// Those that are not the wrapper's own go into `joins`.
Match find_joins(const Value& whole, const std::vector<Value>& outputs, const Split& split, c10::Device device,
                 int64_t axis, std::map<std::string, Join>& joins);

}  // namespace dpcheck
