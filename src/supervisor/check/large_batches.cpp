// Note [Large batches]
// A batch that fills a GPU would keep the CPU's reference busy for minutes. With a real GPU at hand, the CPU vouches
// for it on a sample of the batch, and that GPU then gives the float64 reference for the whole.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/check/ladder.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {
namespace {

constexpr double kMostCpuSeconds = 20;   // for one trial
constexpr double kTellingSeconds = 0.1;  // a shorter step is mostly overhead, and says little of a larger one
constexpr int kSampleRows = 4;
constexpr int kSampleLength = 32;

const BatchSummary& largest_batch(const Description& description) {
  return *std::ranges::max_element(description.batches, {}, &BatchSummary::elements);
}

// How many times the work of `part` all the given batches are.
double times_larger(const BatchRecipe& part, const Description& description) {
  const BatchSummary& source = largest_batch(description);
  double elements = static_cast<double>(source.elements) * static_cast<double>(part.rows.size()) / source.rows;
  if (part.max_length > 0) elements *= static_cast<double>(part.max_length) / source.max_length;
  double all = 0;
  for (const BatchSummary& batch : description.batches) all += static_cast<double>(batch.elements);
  return (description.batches.size() == 1 ? 2 : 1) * all / elements;
}

// Moves the references to a GPU, for as long as it lives.
class GpuReferences {
 public:
  GpuReferences(Judge& judge, Devices gpu)
      : judge_(judge), home_(std::exchange(judge.reference_devices, gpu)), truth_(judge.reference_precision) {}
  GpuReferences(const GpuReferences&) = delete;
  GpuReferences& operator=(const GpuReferences&) = delete;
  ~GpuReferences() { go_home(); }

  void go_home() { std::tie(judge_.reference_devices, judge_.reference_precision) = std::pair(home_, truth_); }

 private:
  Judge& judge_;
  Devices home_;
  Precision truth_;
};

}  // namespace

std::optional<Ladder::BatchSample> Ladder::find_sample(Trial base, const std::vector<GpuSetup>& setups) {
  const auto real = std::ranges::find_if(setups, is_real, &GpuSetup::devices);
  const BatchSummary& source = largest_batch(runner_.description());
  // A soak looks for a faulty GPU, which must not be its own reference.
  if (real == setups.end() || !options_.replayed.empty() || options_.soak_seconds > 0 || source.rows <= 2 * kSampleRows)
    return std::nullopt;
  std::vector<BatchRecipe> sizes;
  for (int length = kSampleLength; 2 * length <= source.max_length; length *= 4)
    sizes.push_back({source.index, some_rows(source, kSampleRows), length});
  for (int rows = kSampleRows; 2 * rows < source.rows; rows *= 4)
    sizes.push_back({source.index, some_rows(source, rows)});

  std::optional<BatchSample> sample;
  for (const BatchRecipe& size : sizes) {
    base.batches = {size, size};
    const TrialRun run = run_at_home(base).run;
    if (run.failure) continue;  // cutting has broken it
    const std::vector<StepSummary>& steps = run.ranks[0].steps;
    const double seconds = std::min(steps[0].seconds, steps[1].seconds);
    const double scale = times_larger(size, runner_.description());
    if (seconds * scale < kMostCpuSeconds) return std::nullopt;
    const double more_outputs =
        static_cast<double>(steps[0].output_bytes) * scale / static_cast<double>(given_batches().size());
    sample = {base.batches, real->devices, run.ranks[0].tensor_bytes / 2 + static_cast<int64_t>(more_outputs)};
    if (seconds > kTellingSeconds || seconds * scale > 10 * kMostCpuSeconds) break;
  }
  return sample;
}

// Empty if cutting corrupts the batch.
std::vector<BatchRecipe> Ladder::few_rows(Trial trial, int gpus, Devices gpu) {
  const BatchSummary& source = largest_batch(runner_.description());
  const BatchRecipe few{source.index, some_rows(source, std::min(2 * gpus, source.rows))};
  trial = judge_.reference_for(trial, Against::whole);
  trial.devices = gpu;
  trial.model.hold_state = trial.model.freeze_norms = true;
  try {
    if (trial.strategy == StrategyKind::ddp) {
      // A step may count on its number of rows, to cut them into micro-batches, and so may a scenario's `shard`.
      trial.batches = {few, {source.index, repeat_evenly(few.rows, 2)}};
      const TrialRun run = runner_.run(trial);
      if (runner_.description().has_shard || run.failure || run.calls().size() > trial.batches.size()) return {};
    }
    trial.batches = {{source.index}, few};
    return runner_.experiment(ValidateBatches{trial}).front() ? std::vector{few, few} : std::vector<BatchRecipe>();
  } catch (const CannotCheck&) {
    return {};
  }
}

// Returns false if one GPU cannot give the reference.
bool Ladder::check_against_gpu(const Trial& base, GpuSetup setup) {
  GpuReferences on_gpu(judge_, setup.devices);
  Trial alone = base;
  alone.devices = setup.devices;
  const std::optional<Failure> wide = judge_.run_kept(judge_.reference_for(alone, Against::whole)).failure;
  if (wide) judge_.reference_precision = Precision::model;
  const Against against = wide ? Against::nothing : Against::whole;
  const Outcome outcome = judge_.assess(alone, against);
  if (outcome.raises() && outcome.run.failure->kind != Failure::Kind::out_of_memory) return false;
  RunResult run = new_run("single", setup.devices, 1);
  const bool blocked = look_into(alone, against, outcome, run).blocked();
  report(run);
  if (blocked) {
    skip_for_one_device(base.strategy, setup);
    return true;
  }
  if (wide) note_no_float64(*wide);

  const Coverage before = result_.coverage;
  diagnoses_ = false;
  check_spread(base, setup);
  diagnoses_ = true;
  if (!undiagnosed_) return true;
  const TrialRun failed = *undiagnosed_;
  undiagnosed_.reset();
  result_.coverage = before;

  // A fault is far cheaper to study on a few rows. Indices, right or wrong, need the CPU and virtual GPUs, which
  // survive a bad one.
  Trial few = base;
  few.batches = few_rows(base, setup.gpus, setup.devices);
  if (few.batches.empty() || failed.ranks.empty() || failed.any(&Observation::worker_ruined)) on_gpu.go_home();
  if (!few.batches.empty() && check_spread(few, setup)) {
    add_once(result_.not_checked, "further faults at full size, since the first showed on a few rows of one batch");
    return true;
  }
  result_.coverage = before;
  const int disagreements_before = disagreements_;
  check_spread(base, setup);
  // Any repair would seem to cure what has gone by itself.
  if (disagreements_ == disagreements_before)
    add_once(result_.doubts, to_string(base.strategy) + " disagreed once, and not when it ran again; try --soak");
  return true;
}

void Ladder::check_large(Trial base, GpuSetup setup, const BatchSample& sample) {
  limit_steps(base, sample.step_bytes);
  if (!is_real(setup.devices)) {
    if (const std::vector<BatchRecipe> few = few_rows(base, setup.gpus, sample.gpu); !few.empty()) {
      base.batches = few;
      add_once(result_.notes, fmt::format("the batches are large, so {} virtual GPUs got {} of them", setup.gpus,
                                          counted(std::ssize(few[0].rows), "row")));
    }
  } else if (check_against_gpu(base, setup)) {
    return add_once(result_.not_checked,
                    fmt::format("one GPU against the CPU at full size, which would take minutes: they were compared on "
                                "{}, and the GPU then gave the reference",
                                describe_batch(sample.batches.at(0), runner_.description())));
  } else if (!settle_reference(base) || !check_one_gpu(base, setup.devices)) {
    return skip_for_one_device(base.strategy, setup);
  }
  check_spread(base, setup);
}

}  // namespace dpcheck
