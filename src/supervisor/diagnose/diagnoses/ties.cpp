// A sum that is nearly zero may round to either sign, depending on the batch's size. `sign` or `>` then differs, which
// is no fault.
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {
namespace {

std::optional<Diagnosis> settle_ties(const FailedTrial& given) {
  const Trial trial = given.trial.with(repair::kSettleTies);
  if (trial == given.trial || given.outcome.differences.empty() ||
      !given.outcome.run.any(&Observation::used_step_function) || !given.helps(trial))
    return std::nullopt;
  return Diagnosis{.repaired = trial};
}

const Experiment kSettleTiesExperiment(Stage::split, 5, settle_ties);
const Experiment kSettleShardedTiesExperiment(Stage::sharded, 10, settle_ties);

}  // namespace
}  // namespace dpcheck
