// The ladder's two looks at memory: whether the batches fit, and whether something is kept from every step.
#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/check/ladder.h"
#include "supervisor/memory/growth.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {

// It comes first, because a batch that fills a GPU keeps the CPU's reference busy for minutes.
bool Ladder::check_fit(const Trial& base, const std::vector<GpuSetup>& setups) {
  if (runner_.gpu_memory() == 0) return true;
  progress_("whether the batches fit");
  Trial trial = base;
  trial.devices = setups.back().devices;
  trial = for_measuring(trial);
  const Outcome outcome = judge_.assess(trial, Against::nothing);
  if (!outcome.raises() || outcome.run.failure->kind != Failure::Kind::out_of_memory) return true;
  RunResult run{"single", trial.devices, 1};
  // What each step keeps would fill any card, so it is the cause of what follows.
  check_growth(base, run);
  look_into(trial, Against::nothing, outcome, run);
  report(run);
  return false;
}

void Ladder::check_growth(const Trial& sound, RunResult& run) {
  if (std::exchange(growth_checked_, true) || !options_.replayed.empty()) return;
  try {
    std::optional<Finding> growth = find_growth(runner_, sound);
    if (!growth) return;
    growth->accepted = is_accepted(*growth, declared_.accept);
    if (!growth->accepted) run.status = RunResult::Status::failed;
    result_.findings.push_back(*growth);
  } catch (const CannotCheck&) {
    add_once(result_.not_checked, "whether memory grows from step to step, which needs virtual GPUs");
  }
}

}  // namespace dpcheck
