#include "supervisor/check/rung_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "supervisor/check/batch_cut.h"
#include "supervisor/check/coverage.h"
#include "supervisor/memory/measure.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {

void RungLog::add_findings(const Investigation& found, const Outcome& outcome) {
  std::optional<int> behind;
  for (Finding finding : found.findings) {
    if (finding.of_stand_in) {
      add_once(check_.result.not_checked,
               "whether the script weights the shards' losses by their counts; a plain mean of them is not the whole "
               "batch's loss");
      continue;
    }
    finding.cut = cut_of(finding, outcome.run, check_.description());
    // A fault behind another may lie in a step that only the repaired run has reached.
    if (finding.cut.shard_rows.empty() && behind && found.trial.batches == finding.trial.batches)
      finding.cut = cut_of(finding, found.outcome.run, check_.description());
    finding.behind = behind;
    behind = check_.result.add(finding);
  }
}

void RungLog::add_ending(const Investigation& found, RunResult& run) {
  if (found.has_fault()) {
    run.status = RunResult::Status::failed;
    ++faults_;
  }
  if (!found.skip.empty() && !found.has_fault())
    std::tie(run.status, run.reason) = std::pair(RunResult::Status::skipped, found.skip);
  if (found.blocked() && found.skip.empty()) {
    const std::string cause = found.findings.empty()
                                  ? "the reference fails"
                                  : fmt::format("`{}` could not be repaired in memory", found.findings.back().code);
    check_.result.blocked = fmt::format("{}, so what lies behind it was not checked", cause);
    if (!found.has_fault()) add_once(check_.result.doubts, check_.result.blocked);
  }
}

void RungLog::add(const Investigation& found, const Outcome& outcome, RunResult& run) {
  add_findings(found, outcome);
  add_ending(found, run);
}

Investigation RungLog::examine(const Trial& trial, Against against, const Outcome& outcome, RunResult& run) {
  if (!outcome.agrees()) ++disagreements_;
  if (!outcome.agrees() && !diagnoses_) {
    if (!undiagnosed_) undiagnosed_ = outcome.run;
    return {{}, trial, against, outcome};
  }
  const auto wants_shrunk = [&](const Finding& finding) {
    // A bundle replays the scenario's own seed.
    return check_.options.shrink && trial.reseed == 0 && !check_.result.has(finding);
  };
  if (!outcome.agrees() && before_diagnosis) before_diagnosis(trial, outcome);
  if (!outcome.agrees()) check_.progress("the runs differ; finding the cause");
  Investigation found;
  try {
    found = investigate({check_.judge, trial, against, outcome}, {check_.declared.accept, wants_shrunk});
  } catch (const Interrupted&) {
    if (check_.judge.is_script()) check_.result.add(without_cause(trial, outcome));
    throw;
  }

  add(found, outcome, run);
  for (const Observation& rank : found.outcome.run.ranks) {
    if (!rank.transport.empty()) run.transport = rank.transport;
    run.cudnn = run.cudnn || rank.used_cudnn;
  }
  if (found.outcome.coarse_kernels) {
    add_once(check_.result.notes,
             "some kernels round more coarsely than the reference's, as a rerun without them has confirmed");
  }
  if (found.trial.has(repair::kSettleTies))
    add_once(check_.result.notes,
             "rounding tips some signs or comparisons at ties, so ties were settled alike in all runs");
  note_worst(outcome, run);
  // Replicas that share a card have one figure between them.
  const bool told_apart = trial.devices != Devices::shared || trial.wrapping == Wrapping::whole || trial.has_ranks();
  if (trial.precision == Precision::model && told_apart && run.devices != Devices::cpu && run.peak_bytes.empty()) {
    for (const DeviceMemory& device : device_peaks(found.outcome.run)) run.peak_bytes.push_back(device.peak);
  }
  return found;
}

std::optional<TrialRun> RungLog::without_diagnosis(const std::function<void()>& rung) {
  diagnoses_ = false;
  rung();
  diagnoses_ = true;
  return std::exchange(undiagnosed_, std::nullopt);
}

RunResult RungLog::new_run(std::optional<StrategyKind> strategy, Devices devices, int gpus) const {
  return {strategy, devices, gpus, reference_repaired_ ? RunResult::Status::failed : RunResult::Status::ok};
}

void RungLog::skip(RunResult run, const std::string& reason) {
  run.status = RunResult::Status::skipped;
  run.reason = reason;
  add_run(run);
  if (!check_.declared.strategies.empty())
    add_once(check_.result.doubts, fmt::format("{} was asked for, and skipped: {}", strategy_name(run), reason));
}

void RungLog::skip_for_one_device(StrategyKind strategy, GpuSetup setup) {
  add_run(
      {strategy, setup.devices, setup.gpus, RunResult::Status::skipped, "", false, "it fails on one device already"});
}

// Each strategy has its own runs on one device, which differ only in how the arguments arrive. A run at full size says
// more than one on part of the batch.
void RungLog::add_run(const RunResult& run) {
  const auto same = std::ranges::find_if(check_.result.runs, [&](const RunResult& old) {
    return old.strategy == run.strategy && old.devices == run.devices && old.gpus == run.gpus;
  });
  if (undiagnosed_) return;
  if (same == check_.result.runs.end()) {
    check_.result.runs.push_back(run);
  } else if (run.status == RunResult::Status::failed ||
             (is_real(check_.judge.reference_devices) && same->status != RunResult::Status::failed)) {
    *same = run;
  }
}

}  // namespace dpcheck
