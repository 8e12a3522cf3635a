#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

// The fewest batches, and the fewest and shortest rows, that fail as `given` does and that `cured` cures.
// It returns what it has when its time is up.
std::vector<BatchRecipe> shrink(const FailedTrial& given, const std::optional<Trial>& cured, Against cured_against);

// "2 rows of length 1"
std::string describe_size(const std::vector<BatchRecipe>& batches, const Description& description);

}  // namespace dpcheck
