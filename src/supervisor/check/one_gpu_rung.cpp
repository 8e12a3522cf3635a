#include "supervisor/check/one_gpu_rung.h"

#include <fmt/format.h>

#include <utility>

#include "supervisor/check/coverage.h"
#include "supervisor/memory/growth.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {

// It comes first, because a batch that fills a GPU keeps the CPU's reference busy for minutes.
bool OneGpuRung::fits(const Trial& base, Devices devices) {
  if (check_.runner.gpu_memory() == 0) return true;
  check_.progress("whether the batches fit");
  Trial trial = base;
  trial.devices = devices;
  trial = for_measuring(trial);
  const Outcome outcome = check_.judge.assess(trial, Against::nothing);
  if (!outcome.raises() || outcome.run.failure->kind != Failure::Kind::out_of_memory) return true;
  RunResult run{std::nullopt, trial.devices, 1};
  // What each step keeps would fill any card, so it is the cause of what follows.
  check_growth(base, run);
  log_.examine(trial, Against::nothing, outcome, run);
  log_.add_run(run);
  return false;
}

std::optional<std::set<Repair>> OneGpuRung::check(const Trial& base, Devices devices) {
  check_.progress(fmt::format("1 GPU ({})", to_string(devices)));
  Trial trial = base;
  trial.devices = devices;
  RunResult run = log_.new_run(std::nullopt, devices, 1);
  const Investigation found = log_.examine(trial, Against::whole, check_.judge.assess(trial, Against::whole), run);
  if (!found.blocked()) check_growth(found.trial, run);
  log_.add_run(run);
  return found.blocked() ? std::nullopt : std::optional(found.trial.reference_repairs());
}

void OneGpuRung::check_growth(const Trial& sound, RunResult& run) {
  if (std::exchange(growth_checked_, true) || !check_.options.replayed.empty()) return;
  try {
    std::optional<Finding> growth = find_growth(check_.runner, sound);
    if (!growth) return;
    growth->weigh(check_.declared.accept);
    if (!growth->accepted) run.status = RunResult::Status::failed;
    check_.result.add(*growth);
  } catch (const CannotCheck&) {
    add_once(check_.result.not_checked, "whether memory grows from step to step, which needs virtual GPUs");
  }
}

}  // namespace dpcheck
