// One budget of work, from which every "large" follows. Work is weights times positions: see docs/tolerances.md.
#pragma once

#include <cstdint>

namespace dpcheck::budget {

// What two cores compute in some seconds, in float64. It is for all the batches of one trial.
inline constexpr double kWork = 3e10;
// A script's batch of more is cut down to a few rows, and those are thinned if they still have too much.
inline constexpr double kBatchWork = kWork / 8;
inline constexpr double kFewRowsWork = kWork / 3;

// A model of more weights has its gradients folded, and is checked in its own precision first.
inline constexpr auto kManyWeights = static_cast<int64_t>(kWork / 2000);
// Weights times updates: those that a script's first run makes, and those that are compared.
inline constexpr auto kWatchedWeights = static_cast<int64_t>(kWork / 100);
inline constexpr auto kComparedWeights = static_cast<int64_t>(kWork / 300);
// Of rows or of weights, which the first run keeps for the others.
inline constexpr int64_t kKeptBytes = kWatchedWeights * int64_t{sizeof(float)};
// The updates that are compared took about this long in the script's first run, and each experiment takes as long.
inline constexpr double kComparedSeconds = 4;
// A script's first run skips ahead for this long at most.
inline constexpr double kSkipSeconds = 15;

}  // namespace dpcheck::budget
