// What a rung has shown goes into the scenario's result: findings, notes and its own line.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/batch_cut.h"
#include "supervisor/check/coverage.h"
#include "supervisor/check/ladder.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {
namespace {

// A fault that shows on another rung is still the same fault. Where it shows may depend on the wrapper.
bool is_same_fault(const Finding& one, const Finding& other) {
  return one.code == other.code && ((one.where.file == other.where.file && one.where.line == other.where.line) ||
                                    (!one.subject.empty() && one.subject == other.subject));
}

}  // namespace

Investigation Ladder::look_into(const Trial& trial, Against against, const Outcome& outcome, RunResult& run) {
  if (!outcome.agrees()) ++disagreements_;
  if (!outcome.agrees() && !diagnoses_) {
    if (!undiagnosed_) undiagnosed_ = outcome.run;
    return {{}, trial, against, outcome};
  }
  const auto known = [&](const Finding& finding) {
    return std::ranges::find_if(result_.findings, [&](const Finding& old) { return is_same_fault(old, finding); });
  };
  const InvestigationOptions options{declared_.accept, [&](const Finding& finding) {
                                       // A bundle replays the scenario's own seed.
                                       return options_.shrink && trial.reseed == 0 &&
                                              known(finding) == result_.findings.end();
                                     }};
  if (!outcome.agrees() && before_diagnosis) before_diagnosis(trial, outcome);
  if (!outcome.agrees()) progress_("finding the cause");
  Investigation found = investigate({judge_, trial, against, outcome}, options);

  std::optional<int> behind;
  for (Finding finding : found.findings) {
    if (finding.of_stand_in) {
      add_once(result_.not_checked,
               "whether the script weights the shards' losses by their counts; a plain mean of them is not the whole "
               "batch's loss");
      continue;
    }
    finding.cut = cut_of(finding, outcome.run, runner_.description());
    // A fault behind another may lie in a step that only the repaired run has reached.
    if (finding.cut.shard_rows.empty() && behind && found.trial.batches == finding.trial.batches)
      finding.cut = cut_of(finding, found.outcome.run, runner_.description());
    finding.behind = behind;
    behind = static_cast<int>(known(finding) - result_.findings.begin());
    if (*behind == std::ssize(result_.findings)) result_.findings.push_back(finding);
  }
  if (found.has_fault()) {
    run.status = RunResult::Status::failed;
    ++faults_met_;
  }
  if (!found.skip.empty() && !found.has_fault())
    std::tie(run.status, run.reason) = std::pair(RunResult::Status::skipped, found.skip);
  if (found.blocked() && found.skip.empty()) {
    const std::string cause = found.findings.empty()
                                  ? "the reference fails"
                                  : fmt::format("`{}` could not be repaired in memory", found.findings.back().code);
    result_.blocked = fmt::format("{}, so what lies behind it was not checked", cause);
    if (!found.has_fault()) add_once(result_.doubts, result_.blocked);
  }
  for (const Observation& rank : found.outcome.run.ranks) {
    if (!rank.transport.empty()) run.transport = rank.transport;
    run.cudnn = run.cudnn || rank.used_cudnn;
  }
  if (found.outcome.coarse_kernels) {
    add_once(result_.notes,
             "some kernels round more coarsely than the reference's, as a rerun without them has confirmed");
  }
  note_worst(outcome, run);
  // Replicas that share a card have one figure between them.
  const bool told_apart = trial.devices != Devices::shared || trial.wrapping == Wrapping::whole || trial.has_ranks();
  if (trial.precision == Precision::model && told_apart && run.devices != Devices::cpu && run.peak_bytes.empty()) {
    for (const DeviceMemory& device : device_peaks(found.outcome.run)) run.peak_bytes.push_back(device.peak);
  }
  return found;
}

void Ladder::look_again(const FailedTrial& failed) {
  RunResult run{to_string(failed.trial.strategy), failed.trial.devices, failed.trial.gpus};
  look_into(failed.trial, failed.against, failed.outcome, run);
  report(run);
}

// What passes only on top of a repair has not passed.
RunResult Ladder::new_run(const std::string& strategy, Devices devices, int gpus) const {
  return {strategy, devices, gpus, reference_repaired_ ? RunResult::Status::failed : RunResult::Status::ok};
}

void Ladder::skip(RunResult run, const std::string& reason) {
  run.status = RunResult::Status::skipped;
  run.reason = reason;
  report(run);
  if (!declared_.strategies.empty())
    add_once(result_.doubts, fmt::format("{} was asked for, and skipped: {}", run.strategy, reason));
}

void Ladder::skip_for_one_device(StrategyKind strategy, GpuSetup setup) {
  report({to_string(strategy), setup.devices, setup.gpus, RunResult::Status::skipped, "", false,
          "it fails on one device already"});
}

// Each strategy has its own runs on one device, which differ only in how the arguments arrive. A run at full size says
// more than one on part of the batch.
void Ladder::report(const RunResult& run) {
  const auto same = std::ranges::find_if(result_.runs, [&](const RunResult& old) {
    return old.strategy == run.strategy && old.devices == run.devices && old.gpus == run.gpus;
  });
  if (undiagnosed_) return;
  if (same == result_.runs.end()) {
    result_.runs.push_back(run);
  } else if (run.status == RunResult::Status::failed ||
             (is_real(judge_.reference_devices) && same->status != RunResult::Status::failed)) {
    *same = run;
  }
}

}  // namespace dpcheck
