#pragma once

#include "supervisor/check/ladder.h"

namespace dpcheck {

// Runs `climb` with every trial confirmed by a repeat, and then soaks what has passed.
void climb_and_soak(const CheckContext& check, RungLog& log, const Ladder& ladder, const std::function<void()>& climb,
                    const std::vector<GpuSetup>& setups);

}  // namespace dpcheck
