// A finding speaks of the user's own lines and dtypes, and not of a library's or the reference's.
#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

// If the model is wholly a library's, the finding moves to the user's line that calls it, or that builds it.
void move_to_user_line(Finding& finding, const FailedTrial& given);

// The trial's error, as it reads in the model's own precision.
std::string own_error(const FailedTrial& given);

}  // namespace dpcheck
