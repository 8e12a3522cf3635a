#include "supervisor/check/parallel_rung.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "supervisor/check/coverage.h"
#include "supervisor/check/hard_splits.h"
#include "supervisor/check/other_draws.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

using Status = RunResult::Status;

bool ParallelRung::check(const Trial& base, GpuSetup setup) {
  check_.progress(fmt::format("{} on {} GPUs ({})", to_string(base.strategy), setup.gpus, to_string(setup.devices)));
  RunResult run = log_.new_run(base.strategy, setup.devices, setup.gpus);
  const int faults_before = log_.faults();
  Trial trial = base;
  trial.wrapping = Wrapping::wrapper;
  trial.devices = setup.devices;
  trial.gpus = setup.gpus;
  const std::string reason = check_shares(trial, run);
  reason.empty() ? log_.add_run(run) : log_.skip(run, reason);
  return log_.faults() > faults_before;
}

// Returns why no batch can be dealt to the ranks, or nothing.
std::string ParallelRung::deal_rows(Trial& trial) {
  const Description& description = check_.description();
  if (!trial.traits().deals_rows || description.has_shard) return "";
  std::vector<BatchRecipe> dealt;
  for (BatchRecipe batch : trial.batches) {
    std::vector<int> rows = rows_of(batch, description);
    if (rows.empty()) return "the batch's row axis is ambiguous; give the scenario `batch_dim`, `shard` or `collate`";
    const size_t left_over = rows.size() % trial.gpus;
    if (left_over > 0)
      add_once(check_.result.notes,
               fmt::format("under {}, rows that were left over after equal shares were dropped, from the reference too",
                           to_string(trial.strategy)));
    rows.resize(rows.size() - left_over);
    if (left_over > 0) batch.rows = rows;
    if (!rows.empty()) dealt.push_back(batch);
  }
  if (dealt.size() == 1) dealt.push_back(dealt.front());
  trial.batches = dealt;
  if (dealt.empty()) return "a rank would get no row";
  const std::optional<Failure> failure =
      check_.judge.run_kept(check_.judge.reference_for(trial, Against::whole)).failure;
  return failure
             ? fmt::format("without its left-over rows the batch fails ({}); give the scenario `shard` or `collate`",
                           first_line(failure->message))
             : "";
}

// Returns why the batches cannot be shared out, or nothing.
std::string ParallelRung::check_shares(Trial trial, RunResult& run) {
  if (std::string reason = deal_rows(trial); !reason.empty()) return reason;
  const std::optional<Investigation> sound = check_precisions(trial, Against::whole, run);
  if (run.status == Status::skipped) return run.reason;
  if (sound) passed_.push_back({sound->trial, sound->against});
  if (sound) check_other_draws(check_, log_, *sound, run);
  try {
    if (sound && check_.options.replayed.empty() && check_.declared.hard_splits.value_or(true))
      check_hard_splits(check_, log_, *sound, sample_, reference_.affordable_steps(), run);
  } catch (const CannotCheck& error) {
    add_once(check_.result.not_checked, "hard splits, which could not be run: " + first_line(error.what()));
  }
  return "";
}

// First in float64, where rounding lies nine orders below any fault, then as the model really trains.
std::optional<Investigation> ParallelRung::check_precisions(Trial trial, Against against, RunResult& run) {
  // Replicas of a large model in float64 take much memory, and add nothing where its own precision agrees sharply.
  std::optional<Outcome> sharp;
  if (check_.runner.folds_gradients) sharp = check_.judge.assess(trial, against);
  if (sharp && (!sharp->agrees() || sharp->coarse_kernels || is_dull(*sharp))) sharp.reset();
  if (!sharp) trial.precision = check_.judge.reference_precision;
  Outcome outcome = sharp ? *sharp : check_.judge.assess(trial, against);
  if (outcome.raises() && !outcome.run.ranks.empty() && trial.precision == Precision::float64 &&
      !outcome.run.any(&Observation::worker_ruined)) {
    Trial own = trial;
    own.precision = Precision::model;
    Outcome second = check_.judge.assess(own, against);
    if (!second.raises())
      add_once(check_.result.notes, fmt::format("{} cannot run in float64 ({})", to_string(trial.strategy),
                                                first_line(outcome.run.failure.value_or(Failure()).message)));
    if (!second.raises() || second.run.failure->kind == Failure::Kind::out_of_memory)
      std::tie(trial, outcome) = std::pair(own, second);
  }
  run.shard_rows = shard_rows(outcome.run, 0);
  Investigation found = log_.examine(trial, against, outcome, run);
  if (found.blocked()) return std::nullopt;
  const auto is_split = [](const CallSummary& call) { return call.shard_rows.size() > 1; };
  if (trial.has_replicas() && run.status == Status::ok && std::ranges::none_of(found.outcome.run.calls(), is_split)) {
    std::tie(run.status, run.reason) =
        std::pair(Status::skipped, "no call was split: the batches have one row, or `wrap` uses one device");
    return std::nullopt;
  }
  add_coverage(found.outcome, check_.result);
  if (trial.precision == Precision::model) return found;

  Trial own = found.trial;
  own.precision = Precision::model;
  return check_own_precision(own, found.against, run) ? std::optional(found) : std::nullopt;
}

// One GPU's distance from float64 is the measure of rounding. Where that is vast, the model computes another thing in
// its own precision, and one GPU in that precision becomes the reference. Returns false if a fault blocks the way.
bool ParallelRung::check_own_precision(const Trial& own, Against against, RunResult& run) {
  Investigation found = log_.examine(own, against, check_.judge.assess(own, against), run);
  if (found.blocked() || !is_dull(found.outcome)) return !found.blocked();
  check_.judge.reference_precision = Precision::model;
  const Devices devices = std::exchange(check_.judge.reference_devices, own.devices);  // the CPU would not autocast
  found = log_.examine(found.trial, found.against, check_.judge.assess(found.trial, found.against), run);
  check_.judge.reference_precision = Precision::float64;
  check_.judge.reference_devices = devices;
  for (const auto& [error, bound] : found.outcome.tensors) {
    if (error.role == TensorRole::loss && error.not_finite > 0)
      add_once(check_.result.doubts, "in the model's own precision, the loss is NaN on one device already");
  }
  if (is_dull(found.outcome))
    add_once(check_.result.not_checked,
             "the model's own precision, in which rounding hides even a large error; float64 was compared");
  return !found.blocked();
}

}  // namespace dpcheck
