#include "supervisor/check/other_draws.h"

#include <algorithm>

#include "supervisor/check/coverage.h"

namespace dpcheck {

void check_other_draws(const CheckContext& check, RungLog& log, const Investigation& sound, RunResult& run) {
  if (!sound.outcome.run.any(&Observation::drew_choices)) return;
  const Against against = sound.strict ? Against::whole : sound.against;
  for (const double quantile : {1.0 / 64, 63.0 / 64}) {
    Trial trial = sound.strict.value_or(sound.trial).with(Repair(repair::kOtherDraws).by(quantile));
    trial.batches.resize(std::min<size_t>(trial.batches.size(), 2));
    // Such draws may mask every target or drop every unit, and what then fails on one device too shows nothing.
    const TrialRun reference = check.judge.run_kept(check.judge.reference_for(trial, against));
    const std::optional<Outcome> outcome =
        reference.failure ? std::nullopt : std::optional(check.judge.assess(trial, against));
    if (!outcome || std::ranges::any_of(outcome->differences, [](const JudgedTensor& one) {
          return one.error.not_finite > 0 || one.error.mismatch == TensorError::Mismatch::not_finite;
        })) {
      add_once(check.result.not_checked, "branches that only a very low or high random draw takes");
      continue;
    }
    if (log.examine(trial, against, *outcome, run).has_fault()) return;
  }
}

}  // namespace dpcheck
