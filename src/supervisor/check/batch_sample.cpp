#include "supervisor/check/batch_sample.h"

#include <algorithm>

#include "supervisor/judge/derived.h"
#include "supervisor/workers/budget.h"

namespace dpcheck {
namespace {

constexpr double kSampleWork = budget::kWork / 4;
constexpr double kLeastLength = 16;

const BatchSummary& largest_batch(const Description& description) {
  return *std::ranges::max_element(description.batches, {}, &BatchSummary::elements);
}

double positions_in(const std::vector<BatchRecipe>& batches, const Description& description) {
  double positions = 0;
  for (const BatchRecipe& batch : batches) {
    const auto rows = static_cast<double>(rows_of(batch, description).size());
    positions += rows * static_cast<double>(summary_of(batch.index, description)->positions) / batch.stride;
  }
  return positions;
}

// The ways to cut the first and the largest batch down, smallest first.
std::vector<std::vector<BatchRecipe>> samples_of(const CheckContext& check, int rows, int64_t weights) {
  const Description& description = check.description();
  const BatchSummary& largest = largest_batch(description);
  std::vector<BatchRecipe> few = check.given_batches();
  if (!check.declared.steps)
    few = {few.front(), largest.index == few.front().index ? few[1] : BatchRecipe{largest.index}};
  std::vector<std::vector<BatchRecipe>> samples{few};
  // A scenario's own `shard` may count on the number of rows.
  if (largest.rows > rows && !description.has_shard) {
    for (BatchRecipe& batch : few) {
      const BatchSummary& summary = *summary_of(batch.index, description);
      if (summary.rows > rows) batch.rows = some_rows(summary, rows);
    }
    samples.insert(samples.begin(), few);
  }
  // Ranks that collate their own rows may pad them on the left, and then would keep other positions.
  if (description.has_collate || largest.positions < largest.max_length) return samples;
  std::vector<std::vector<BatchRecipe>> thinned;
  for (std::vector<BatchRecipe> sample : samples) {
    const double excess = static_cast<double>(weights) * positions_in(sample, description) / kSampleWork;
    const int stride = static_cast<int>(std::min(excess, largest.max_length / kLeastLength));
    for (BatchRecipe& batch : sample) batch.stride = stride;
    if (stride > 1) thinned.push_back(sample);
  }
  samples.insert(samples.begin(), thinned.begin(), thinned.end());
  return samples;
}

}  // namespace

int64_t weigh_model(const CheckContext& check, Trial base) {
  base.devices = check.judge.reference_devices;
  base.batches.clear();
  base.probes = {Probe::memory_only};
  const TrialRun run = check.runner.run(base);
  const int64_t weights = run.failure ? 0 : run.ranks[0].weights;
  check.runner.folds_gradients = weights > budget::kManyWeights;
  return weights;
}

std::optional<BatchSample> find_sample(const CheckContext& check, ReferenceRung& reference, Trial base,
                                       const std::vector<GpuSetup>& setups, int64_t weights) {
  const Description& description = check.description();
  const auto real = std::ranges::find_if(setups, is_real, &GpuSetup::devices);
  const double whole = positions_in(base.batches, description);
  // Whether a batch fits shows only at its full size.
  if (static_cast<double>(weights) * whole <= budget::kWork || (real == setups.end() && check.runner.gpu_memory() > 0))
    return std::nullopt;
  const int gpus = real == setups.end() ? std::ranges::max(setups, {}, &GpuSetup::gpus).gpus : 2;
  const double step_positions = whole / static_cast<double>(base.batches.size());
  for (const std::vector<BatchRecipe>& batches : samples_of(check, 2 * gpus, weights)) {
    const double positions = positions_in(batches, description);
    if (2 * positions > whole) continue;
    base.batches = batches;
    const TrialRun run = reference.run(base).run;
    // A step that calls the model again may be cutting its rows into micro-batches, and so count on their number.
    const bool counts_rows = real == setups.end() && run.calls().size() > batches.size() &&
                             std::ranges::any_of(batches, [](const BatchRecipe& one) { return !one.rows.empty(); });
    if (run.failure || counts_rows) continue;
    const double more_outputs = static_cast<double>(run.ranks[0].steps[0].output_bytes) * step_positions /
                                (positions / static_cast<double>(batches.size()));
    return BatchSample{batches, real == setups.end() ? Devices::virtual_gpu : real->devices,
                       run.ranks[0].tensor_bytes / std::ssize(batches) + static_cast<int64_t>(more_outputs)};
  }
  return std::nullopt;
}

bool keeps_outputs(const CheckContext& check, Trial trial, const BatchRecipe& part) {
  trial.repairs.insert({repair::kHoldState, repair::kFreezeNorms});
  trial.batches = {{.index = part.index, .stride = part.stride}, part};
  return check.runner.experiment(ValidateBatches{trial}).front();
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
    return keeps_outputs(check, trial, few) ? std::vector{few, few} : std::vector<BatchRecipe>();
  } catch (const CannotCheck&) {
    return {};
  }
}

}  // namespace dpcheck
