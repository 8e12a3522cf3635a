// Constant draws take one way through each random branch. Draws at either end of their range take the others.
#pragma once

#include "supervisor/check/rung_log.h"

namespace dpcheck {

void check_other_draws(const CheckContext& check, RungLog& log, const Investigation& sound, RunResult& run);

}  // namespace dpcheck
