// The experiments that need many runs of one model, and so stay inside a worker.
#pragma once

#include "engine/run/step_runner.h"

namespace dpcheck {

PlanSearch search_plan(LoadedScenario& scenario, const SearchPlan& request);
Divergence find_divergence(LoadedScenario& scenario, const FindDivergence& request);
std::vector<bool> validate_batches(LoadedScenario& scenario, const ValidateBatches& request);

}  // namespace dpcheck
