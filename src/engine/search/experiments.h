// The experiments that need many runs of one model, and so stay inside a worker.
#pragma once

#include "engine/run/step_runner.h"

namespace dpcheck {

PlanSearch search_plan(Workbench& bench, const SearchPlan& request);
Divergence find_divergence(Workbench& bench, const FindDivergence& request);
std::vector<bool> vet_batches(Workbench& bench, const VetBatches& request);

}  // namespace dpcheck
