#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

// Goes round the batches of `sound`, a trial on one device, and sees whether what is kept between steps ever levels
// off.
std::optional<Finding> find_growth(TrialRunner& runner, const Trial& sound);

}  // namespace dpcheck
