// What follows backward in an update whose gradients agree: clipping, and the optimiser's step.
#pragma once

#include "supervisor/diagnose/investigation.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

void check_clipping(Judge& judge, Loop& loop, const Investigation& sound);
void check_steps(Judge& judge, Loop& loop, const Investigation& sound);

}  // namespace dpcheck
