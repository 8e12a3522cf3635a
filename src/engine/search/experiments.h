// The experiments that need many runs of one model, and so stay inside a worker.
#pragma once

#include "engine/run/step_runner.h"

namespace dpcheck {

// Searches at the first few calls of a step, until one has no plan or needs one.
class StepSearch {
 public:
  void before_call(const TrialContext& context, Model& model, const Value& arguments, int shards);
  const PlanSearch& result() const { return result_; }

 private:
  PlanSearch result_;
  int calls_ = 0;
};

PlanSearch search_plan(LoadedScenario& scenario, const SearchPlan& request);
Divergence find_divergence(LoadedScenario& scenario, const FindDivergence& request);
std::vector<bool> validate_batches(LoadedScenario& scenario, const ValidateBatches& request);

}  // namespace dpcheck
