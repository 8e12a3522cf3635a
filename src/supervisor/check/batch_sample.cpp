#include "supervisor/check/batch_sample.h"

#include <algorithm>

#include "supervisor/judge/derived.h"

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

}  // namespace

std::optional<BatchSample> find_sample(const CheckContext& check, ReferenceRung& reference, Trial base,
                                       const std::vector<GpuSetup>& setups) {
  const auto real = std::ranges::find_if(setups, is_real, &GpuSetup::devices);
  const BatchSummary& source = largest_batch(check.description());
  // A soak looks for a faulty GPU, which must not be its own reference.
  if (real == setups.end() || !check.options.replayed.empty() || check.options.soak_seconds > 0 ||
      source.rows <= 2 * kSampleRows)
    return std::nullopt;
  std::vector<BatchRecipe> sizes;
  for (int length = kSampleLength; 2 * length <= source.max_length; length *= 4)
    sizes.push_back({source.index, some_rows(source, kSampleRows), length});
  for (int rows = kSampleRows; 2 * rows < source.rows; rows *= 4)
    sizes.push_back({source.index, some_rows(source, rows)});

  std::optional<BatchSample> sample;
  for (const BatchRecipe& size : sizes) {
    base.batches = {size, size};
    const TrialRun run = reference.run(base).run;
    if (run.failure) continue;  // cutting has broken it
    const std::vector<StepSummary>& steps = run.ranks[0].steps;
    const double seconds = std::min(steps[0].seconds, steps[1].seconds);
    const double scale = times_larger(size, check.description());
    if (seconds * scale < kMostCpuSeconds) return std::nullopt;
    const double more_outputs =
        static_cast<double>(steps[0].output_bytes) * scale / static_cast<double>(check.given_batches().size());
    sample = {base.batches, real->devices, run.ranks[0].tensor_bytes / 2 + static_cast<int64_t>(more_outputs)};
    if (seconds > kTellingSeconds || seconds * scale > 10 * kMostCpuSeconds) break;
  }
  return sample;
}

std::vector<BatchRecipe> few_rows(const CheckContext& check, Trial trial, int gpus, Devices gpu) {
  const BatchSummary& source = largest_batch(check.description());
  const BatchRecipe few{source.index, some_rows(source, std::min(2 * gpus, source.rows))};
  trial = check.judge.reference_for(trial, Against::whole);
  trial.devices = gpu;
  trial.repairs.insert({repair::kHoldState, repair::kFreezeNorms});
  try {
    if (trial.traits().deals_rows) {
      // A step may count on its number of rows, to cut them into micro-batches, and so may a scenario's `shard`.
      trial.batches = {few, {source.index, repeat_evenly(few.rows, 2)}};
      const TrialRun run = check.runner.run(trial);
      if (check.description().has_shard || run.failure || run.calls().size() > trial.batches.size()) return {};
    }
    trial.batches = {{source.index}, few};
    return check.runner.experiment(ValidateBatches{trial}).front() ? std::vector{few, few} : std::vector<BatchRecipe>();
  } catch (const CannotCheck&) {
    return {};
  }
}

}  // namespace dpcheck
