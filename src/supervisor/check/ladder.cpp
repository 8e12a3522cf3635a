#include "supervisor/check/ladder.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

using Status = RunResult::Status;

Ladder::Ladder(TrialRunner& runner, const Options& options, const Declarations& declared, ScenarioResult& result,
               Progress progress)
    : runner_(runner),
      judge_(runner),
      options_(options),
      declared_(declared),
      result_(result),
      progress_(std::move(progress)) {
  if (runner.description().has_wrap) judge_.reference_devices = Devices::virtual_gpu;
}

void Ladder::climb(StrategyKind strategy, const std::vector<GpuSetup>& setups) {
  Trial base{.strategy = strategy, .batches = given_batches()};
  const bool fits = check_fit(base, setups);
  if (fits && !sample_) sample_ = find_sample(base, setups);
  Trial on_cpu = base;
  if (sample_) on_cpu.batches = sample_->batches;
  const bool has_reference = fits && settle_reference(on_cpu);
  std::map<Devices, std::optional<ModelRepairs>> on_one_gpu;
  for (const GpuSetup& setup : setups) {
    const int faults_before = faults_met_;
    if (has_reference && !on_one_gpu.contains(setup.devices))
      on_one_gpu[setup.devices] = check_one_gpu(on_cpu, setup.devices);
    const std::optional<ModelRepairs> repairs = has_reference ? on_one_gpu[setup.devices] : std::nullopt;
    if (!repairs) {
      skip_for_one_device(strategy, setup);
    } else if (sample_) {
      // The GPU can give the reference only with the repairs that it needs itself.
      reference_repaired_ = reference_repaired_ || faults_met_ > faults_before;
      base.model = *repairs;
      check_large(base, setup, *sample_);
    } else {
      check_spread(on_cpu, setup);
    }
  }
}

// Some faults show only on the second step, so a lone batch runs twice.
std::vector<BatchRecipe> Ladder::given_batches() const {
  if (!options_.replayed.empty()) return options_.replayed;
  std::vector<BatchRecipe> batches;
  for (const BatchSummary& batch : runner_.description().batches) batches.push_back({batch.index});
  if (batches.size() == 1) batches.push_back(batches.front());
  return batches;
}

// Returns the repairs with which it works there, if any do.
std::optional<ModelRepairs> Ladder::check_one_gpu(const Trial& base, Devices devices) {
  progress_(fmt::format("1 GPU ({})", to_string(devices)));
  Trial trial = base;
  trial.devices = devices;
  RunResult run = new_run("single", devices, 1);
  const Investigation found = look_into(trial, Against::whole, judge_.assess(trial, Against::whole), run);
  if (!found.blocked()) check_growth(found.trial, run);
  report(run);
  return found.blocked() ? std::nullopt : std::optional(found.trial.model);
}

// Returns why no batch can be dealt to the ranks, or nothing.
std::string Ladder::fit_to_ranks(Trial& trial) {
  const Description& description = runner_.description();
  if (trial.strategy != StrategyKind::ddp || description.has_shard) return "";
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

// Returns whether it met a fault.
bool Ladder::check_spread(const Trial& base, GpuSetup setup) {
  progress_(fmt::format("{} on {} GPUs ({})", to_string(base.strategy), setup.gpus, to_string(setup.devices)));
  RunResult run = new_run(to_string(base.strategy), setup.devices, setup.gpus);
  const int faults_before = faults_met_;
  Trial trial = base;
  trial.wrapping = Wrapping::wrapper;
  trial.devices = setup.devices;
  trial.gpus = setup.gpus;
  if (trial.strategy == StrategyKind::dp || runner_.description().recorded_ranks != trial.gpus) {
    const std::string reason = check_shares(trial, run);
    reason.empty() ? report(run) : skip(run, reason);
    return faults_met_ > faults_before;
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
  return faults_met_ > faults_before;
}

// Returns why the batches cannot be shared out, or nothing.
std::string Ladder::check_shares(Trial trial, RunResult& run) {
  if (std::string reason = fit_to_ranks(trial); !reason.empty()) return reason;
  const std::optional<Investigation> sound = check_rung(trial, Against::whole, run);
  if (run.status == Status::skipped) return run.reason;
  if (sound) passed_trials_.push_back({sound->trial, sound->against});
  try {
    if (sound && options_.replayed.empty() && declared_.hard_splits.value_or(true)) try_hard_splits(*sound, run);
  } catch (const CannotCheck& error) {
    add_once(result_.not_checked, "hard splits, which could not be run: " + first_line(error.what()));
  }
  return "";
}

// First in float64, where rounding lies nine orders below any fault, then as the model really trains.
std::optional<Investigation> Ladder::check_rung(Trial trial, Against against, RunResult& run) {
  trial.precision = judge_.reference_precision;
  Outcome outcome = judge_.assess(trial, against);
  if (outcome.raises() && !outcome.run.ranks.empty() && trial.precision == Precision::float64 &&
      !outcome.run.any(&Observation::worker_ruined)) {
    Trial own = trial;
    own.precision = Precision::model;
    Outcome second = judge_.assess(own, against);
    if (!second.raises())
      add_once(result_.notes, fmt::format("{} cannot run in float64 ({})", to_string(trial.strategy),
                                          first_line(outcome.run.failure.value_or(Failure()).message)));
    if (!second.raises() || second.run.failure->kind == Failure::Kind::out_of_memory)
      std::tie(trial, outcome) = std::pair(own, second);
  }
  run.shard_rows = shard_rows(outcome.run, 0);
  Investigation found = look_into(trial, against, outcome, run);
  if (found.blocked()) return std::nullopt;
  const auto is_split = [](const CallSummary& call) { return call.shard_rows.size() > 1; };
  if (trial.strategy == StrategyKind::dp && run.status == Status::ok &&
      std::ranges::none_of(found.outcome.run.calls(), is_split)) {
    std::tie(run.status, run.reason) =
        std::pair(Status::skipped, "no call was split: the batches have one row, or `wrap` uses one device");
    return std::nullopt;
  }
  add_coverage(found.outcome, result_);
  if (trial.precision == Precision::model) return found;

  Trial own = found.trial;
  own.precision = Precision::model;
  return look_into(own, found.against, judge_.assess(own, found.against), run).blocked() ? std::nullopt
                                                                                         : std::optional(found);
}

}  // namespace dpcheck
