#pragma once

#include "supervisor/check/ladder.h"

namespace dpcheck {

// Runs `climb` with every trial confirmed by a repeat, and then soaks what has passed.
void climb_and_soak(Ladder& ladder, const std::function<void()>& climb, const std::vector<GpuSetup>& setups,
                    const Options& options, const Progress& progress, ScenarioResult& result);

}  // namespace dpcheck
