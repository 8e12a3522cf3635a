#include "supervisor/check/script_patch.h"

#include "supervisor/judge/script_steps.h"

namespace dpcheck {
namespace {

constexpr int kMostSteps = 3;

std::optional<bool> compare_sources(ScriptRunner& runner, const Trial& trial, const PatchedFiles& files) {
  runner.use_source({});
  const TrialRun before = runner.run(trial);
  // The fault may end the original on one GPU too, and then the steps up to there count.
  const int steps = before.failure ? before.failure->step : kMostSteps;
  if (before.ranks.empty() || steps <= 0) return std::nullopt;
  runner.use_source(files);
  const TrialRun after = runner.run(trial);
  if (after.ranks.empty() || (after.failure && after.failure->step < steps)) return std::nullopt;
  const int alike = std::min(steps, matching_steps(before, after));
  if (alike == 0) return std::nullopt;
  const std::vector<UpdateNote>& old_updates = before.notes->front().updates;
  const std::vector<UpdateNote>& new_updates = after.notes->front().updates;
  for (size_t step = 0; step < std::min({old_updates.size(), new_updates.size(), static_cast<size_t>(alike)}); ++step) {
    if (old_updates[step].rates != new_updates[step].rates) return false;
  }
  return compute_alike(runner, before, after, trial, alike);
}

}  // namespace

std::optional<bool> script_keeps_one_gpu(ScriptRunner& runner, const ScenarioResult& result,
                                         const PatchedFiles& files) {
  const Trial& watched = runner.watched();
  Trial trial = with_steps({.strategy = watched.strategy, .devices = watched.devices}, kMostSteps);
  // A script that needs its ranks is compared on all of them, each with the same rows.
  for (const bool on_every_rank : {false, true}) {
    if (on_every_rank && !runner.has_ranks()) break;
    for (const std::set<Repair>& repairs : repairs_to_run_alone(result)) {
      for (const Precision precision : {Precision::float64, Precision::model}) {
        std::tie(trial.repairs, trial.precision) = std::pair(repairs, precision);
        trial.repairs.insert(watched.repairs.begin(), watched.repairs.end());
        if (on_every_rank) trial.repairs.insert({repair::kDeal, "every"});
        if (const std::optional<bool> keeps = compare_sources(runner, trial, files)) return keeps;
      }
    }
  }
  return std::nullopt;
}

}  // namespace dpcheck
