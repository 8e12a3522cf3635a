#pragma once

#include "os/fence/layout.h"
#include "os/fence/tracee.h"

namespace dpcheck {

// For a thread in `kill`. A script that begins with `pkill -f train.py` must not end the user's real job, or dpcheck.
void guard_signal(Tracee& tracee, const FenceLayout& layout);

}  // namespace dpcheck
