#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/input/codes.h"
#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

extern const Code kMemoryGrowth;

// Bytes a step, as the allocator counts them. A log of losses is no leak.
inline constexpr double kFewBlocks = 4096;

// How much a series climbs in a step. 0 unless its end lies above all of its first half, so that neither warm-up nor
// batches of different sizes nor a regular reset count.
double climb(const std::vector<int64_t>& series);

// Goes round the batches of `sound`, a trial on one device, and sees whether what is kept between steps ever levels
// off.
std::optional<Finding> find_growth(TrialRunner& runner, const Trial& sound);

}  // namespace dpcheck
