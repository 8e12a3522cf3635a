#include "check/ladder.h"

#include <fmt/format.h>

#include <algorithm>

#include "check/batch_cut.h"
#include "check/coverage.h"
#include "diagnose/derived.h"
#include "diagnose/fitting.h"
#include "diagnose/wording.h"

namespace dpcheck {
namespace {

using Status = RunResult::Status;

constexpr int64_t kMostRecordBytes = int64_t{768} << 20U;  // in the model's precision

// A fault that shows on another rung is still the same fault. Where it shows may depend on the wrapper.
bool is_same_fault(const Finding& one, const Finding& other) {
  return one.code == other.code && ((one.where.file == other.where.file && one.where.line == other.where.line) ||
                                    (!one.subject.empty() && one.subject == other.subject));
}

bool has_fault(const Investigation& found) { return !std::ranges::all_of(found.findings, &Finding::accepted); }

}  // namespace

Ladder::Ladder(Lab& lab, const Options& options, const Declarations& declared, ScenarioResult& result,
               Progress progress)
    : lab_(lab), judge_(lab), options_(options), declared_(declared), result_(result), progress_(std::move(progress)) {
  if (lab.description().has_wrap) judge_.home = Devices::virtual_gpu;
}

void Ladder::climb(Strategy strategy, const std::vector<Placement>& placements) {
  Trial base{.strategy = strategy, .batches = given_batches()};
  const bool has_reference = check_fit(base, placements) && settle_reference(base);
  std::map<Devices, bool> one_gpu_works;
  for (const Placement& placement : placements) {
    if (has_reference && !one_gpu_works.contains(placement.devices))
      one_gpu_works[placement.devices] = check_one_gpu(base, placement.devices);
    if (has_reference && one_gpu_works[placement.devices]) {
      check_spread(base, placement);
    } else {
      report({to_string(strategy), placement.devices, placement.gpus, Status::skipped, "", false,
              "it fails on one device already"});
    }
  }
}

// Some faults show only on the second step, so a lone batch runs twice.
std::vector<BatchRecipe> Ladder::given_batches() const {
  if (!options_.replayed.empty()) return options_.replayed;
  std::vector<BatchRecipe> batches;
  for (const BatchSummary& batch : lab_.description().batches) batches.push_back({batch.index});
  if (batches.size() == 1) batches.push_back(batches.front());
  return batches;
}

bool Ladder::settle_reference(Trial& base) {
  progress_("the reference");
  base.devices = judge_.home;
  Outcome outcome = judge_.assess(base, Against::nothing);
  if (outcome.run.any(&Observation::needs_gpu)) {
    base.devices = judge_.home = Devices::virtual_gpu;
    outcome = judge_.assess(base, Against::nothing);
  }
  if (judge_.home != Devices::cpu && !result_.file.script)
    add_once(result_.notes,
             "the scenario wraps the model, names a GPU or autocasts, so the CPU's reference was computed on one "
             "virtual GPU");
  RunResult run{"single", Devices::cpu, 0};
  const Investigation found = look_into(base, Against::nothing, outcome, run);
  report(run);
  if (found.blocked()) return false;
  base.model = found.trial.model;
  reference_repaired_ = has_fault(found);
  if (found.outcome.run.any(&Observation::drew_random))
    add_once(result_.notes, "dropout and other random draws were made constant, and so independent of the split");

  const int64_t step_bytes = found.outcome.run.ranks[0].record_bytes / std::ssize(base.batches) + 1;
  affordable_steps_ = std::max<int64_t>(2, kMostRecordBytes / step_bytes);
  if (affordable_steps_ < std::ssize(base.batches) && !declared_.steps) {
    base.batches.erase(base.batches.begin() + affordable_steps_ - 1, base.batches.end() - 1);
    add_once(result_.notes,
             fmt::format("only {} batches were checked, since the model is large; --steps overrides that",
                         affordable_steps_));
  }
  result_.coverage.batches = static_cast<int>(std::min(base.batches.size(), lab_.description().batches.size()));

  const std::optional<Failure> failure = judge_.run_kept(judge_.reference_for(base, Against::whole)).failure;
  if (failure && judge_.truth == Precision::float64) {
    judge_.truth = Precision::native;
    add_once(result_.notes, fmt::format("float64 cannot run ({}), so the reference has the model's own precision",
                                        first_line(failure->message)));
  }
  return true;
}

bool Ladder::check_one_gpu(const Trial& base, Devices devices) {
  progress_(fmt::format("1 GPU ({})", to_string(devices)));
  Trial trial = base;
  trial.devices = devices;
  RunResult run{"single", devices, 1, reference_repaired_ ? Status::failed : Status::ok};
  const Investigation found = look_into(trial, Against::whole, judge_.assess(trial, Against::whole), run);
  if (!found.blocked()) check_growth(found.trial, run);
  report(run);
  return !found.blocked();
}

// Returns why no batch can be dealt to the ranks, or nothing.
std::string Ladder::fit_to_ranks(Trial& trial) {
  const Description& description = lab_.description();
  if (trial.strategy != Strategy::ddp || description.has_shard) return "";
  std::vector<BatchRecipe> dealt;
  for (BatchRecipe batch : trial.batches) {
    std::vector<int> rows = rows_of(batch, description);
    if (rows.empty()) return "the batch's row axis is ambiguous; give the scenario `batch_dim`, `shard` or `collate`";
    const size_t left_over = rows.size() % trial.gpus;
    if (left_over > 0)
      add_once(result_.notes,
               "under ddp, rows that were left over after equal shares were dropped, from the reference too");
    rows.resize(rows.size() - left_over);
    if (left_over > 0) batch.rows = rows;
    if (!rows.empty()) dealt.push_back(batch);
  }
  if (dealt.size() == 1) dealt.push_back(dealt.front());
  trial.batches = dealt;
  if (dealt.empty()) return "a rank would get no row";
  const std::optional<Failure> failure = judge_.run_kept(judge_.reference_for(trial, Against::whole)).failure;
  return failure
             ? fmt::format("without its left-over rows the batch fails ({}); give the scenario `shard` or `collate`",
                           first_line(failure->message))
             : "";
}

void Ladder::check_spread(const Trial& base, Placement placement) {
  progress_(fmt::format("{} on {} GPUs ({})", to_string(base.strategy), placement.gpus, to_string(placement.devices)));
  RunResult run{to_string(base.strategy), placement.devices, placement.gpus,
                reference_repaired_ ? Status::failed : Status::ok};
  Trial trial = base;
  trial.wrapping = Wrapping::wrapper;
  trial.devices = placement.devices;
  trial.gpus = placement.gpus;
  if (trial.strategy == Strategy::dp || lab_.description().recorded_ranks != trial.gpus) {
    const std::string reason = check_shares(trial, run);
    return reason.empty() ? report(run) : skip(run, reason);
  }
  // A script's ranks each have rows of their own, which make no whole batch. So they are held against ranks that
  // average by hand, and then one rank's batch is dealt out to see whether its rows are independent.
  Trial recorded = trial;
  recorded.recorded = true;
  if (const std::optional<Investigation> sound = check_rung(recorded, Against::series, run)) {
    RunResult dealt = run;
    trial.model = sound->trial.model;
    if (const std::string reason = check_shares(trial, dealt); !reason.empty())
      add_once(result_.not_checked, "whether a row's result depends on its rank's other rows: " +
                                        reason.substr(0, reason.find("; give the")));
    if (dealt.status == Status::failed) run.status = Status::failed;
  }
  report(run);
}

// Returns why the batches cannot be shared out, or nothing.
std::string Ladder::check_shares(Trial trial, RunResult& run) {
  if (std::string reason = fit_to_ranks(trial); !reason.empty()) return reason;
  const std::optional<Investigation> sound = check_rung(trial, Against::whole, run);
  if (run.status == Status::skipped) return run.reason;
  if (sound) sound_trials_.push_back({sound->trial, sound->against});
  try {
    if (sound && options_.replayed.empty() && declared_.hard_splits.value_or(true)) try_hard_splits(*sound, run);
  } catch (const CannotCheck& error) {
    add_once(result_.not_checked, "hard splits, which could not be run: " + first_line(error.what()));
  }
  return "";
}

// First in float64, where rounding lies nine orders below any fault, then as the model really trains.
std::optional<Investigation> Ladder::check_rung(Trial trial, Against against, RunResult& run) {
  trial.precision = judge_.truth;
  Outcome outcome = judge_.assess(trial, against);
  if (outcome.raises() && !outcome.run.ranks.empty() && trial.precision == Precision::float64 &&
      !outcome.run.any(&Observation::worker_ruined)) {
    Trial native = trial;
    native.precision = Precision::native;
    Outcome second = judge_.assess(native, against);
    if (!second.raises())
      add_once(result_.notes, fmt::format("{} cannot run in float64 ({})", to_string(trial.strategy),
                                          first_line(outcome.run.failure.value_or(Failure()).message)));
    if (!second.raises() || second.run.failure->kind == Failure::Kind::out_of_memory)
      std::tie(trial, outcome) = std::pair(native, second);
  }
  run.shard_rows = shard_rows(outcome.run, 0);
  Investigation found = look_into(trial, against, outcome, run);
  if (found.blocked()) return std::nullopt;
  const auto is_split = [](const CallSummary& call) { return call.shard_rows.size() > 1; };
  if (trial.strategy == Strategy::dp && run.status == Status::ok &&
      std::ranges::none_of(found.outcome.run.calls(), is_split)) {
    std::tie(run.status, run.reason) =
        std::pair(Status::skipped, "no call was split: the batches have one row, or `wrap` uses one device");
    return std::nullopt;
  }
  add_coverage(found.outcome, result_);
  if (trial.precision == Precision::native) return found;

  Trial native = found.trial;
  native.precision = Precision::native;
  return look_into(native, found.against, judge_.assess(native, found.against), run).blocked() ? std::nullopt
                                                                                               : std::optional(found);
}

Investigation Ladder::look_into(const Trial& trial, Against against, const Outcome& outcome, RunResult& run) {
  const auto known = [&](const Finding& finding) {
    return std::ranges::find_if(result_.findings, [&](const Finding& old) { return is_same_fault(old, finding); });
  };
  const Inquiry inquiry{declared_.accept, [&](const Finding& finding) {
                          // A bundle replays the scenario's own seed.
                          return options_.shrink && trial.reseed == 0 && known(finding) == result_.findings.end();
                        }};
  if (!outcome.agrees() && before_diagnosis) before_diagnosis(trial, outcome);
  if (!outcome.agrees()) progress_("finding the cause");
  Investigation found = investigate({judge_, trial, against, outcome}, inquiry);

  std::optional<int> behind;
  for (Finding finding : found.findings) {
    if (finding.of_stand_in) {
      add_once(result_.not_checked,
               "whether the script weights the shards' losses by their counts; a plain mean of them is not the whole "
               "batch's loss");
      continue;
    }
    finding.cut = cut_of(finding, outcome.run, lab_.description());
    // A fault behind another may lie in a step that only the repaired run has reached.
    if (finding.cut.shard_rows.empty() && behind && found.trial.batches == finding.trial.batches)
      finding.cut = cut_of(finding, found.outcome.run, lab_.description());
    finding.behind = behind;
    behind = static_cast<int>(known(finding) - result_.findings.begin());
    if (*behind == std::ssize(result_.findings)) result_.findings.push_back(finding);
  }
  if (has_fault(found)) run.status = Status::failed;
  if (!found.skip.empty() && !has_fault(found))
    std::tie(run.status, run.reason) = std::pair(Status::skipped, found.skip);
  if (found.blocked() && found.skip.empty()) {
    const std::string cause = found.findings.empty()
                                  ? "the reference fails"
                                  : fmt::format("`{}` could not be repaired in memory", found.findings.back().code);
    result_.blocked = fmt::format("{}, so what lies behind it was not checked", cause);
    if (!has_fault(found)) add_once(result_.doubts, result_.blocked);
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
  if (trial.precision == Precision::native && told_apart && run.devices != Devices::cpu && run.peak_bytes.empty()) {
    for (const DeviceMemory& device : device_peaks(found.outcome.run)) run.peak_bytes.push_back(device.peak);
  }
  return found;
}

void Ladder::look_again(const Case& failed) {
  RunResult run{to_string(failed.trial.strategy), failed.trial.devices, failed.trial.gpus};
  look_into(failed.trial, failed.against, failed.outcome, run);
  report(run);
}

void Ladder::skip(RunResult run, const std::string& reason) {
  run.status = Status::skipped;
  run.reason = reason;
  report(run);
  if (!declared_.strategies.empty())
    add_once(result_.doubts, fmt::format("{} was asked for, and skipped: {}", run.strategy, reason));
}

// Each strategy has its own runs on one device, which differ only in how the arguments arrive.
void Ladder::report(const RunResult& run) {
  const auto same = std::ranges::find_if(result_.runs, [&](const RunResult& old) {
    return old.strategy == run.strategy && old.devices == run.devices && old.gpus == run.gpus;
  });
  if (same == result_.runs.end()) {
    result_.runs.push_back(run);
  } else if (run.status == Status::failed) {
    *same = run;
  }
}

}  // namespace dpcheck
