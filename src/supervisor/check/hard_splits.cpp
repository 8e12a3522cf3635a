#include "supervisor/check/hard_splits.h"

#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/judge/derived.h"

namespace dpcheck {

void check_hard_splits(const CheckContext& check, RungLog& log, const Investigation& sound,
                       const std::optional<BatchSample>& sample, int64_t steps, RunResult& run) {
  const Description& description = check.description();
  const BatchSummary& source = *std::ranges::max_element(description.batches, {}, &BatchSummary::rows);
  // A scenario's own `shard` may count on the batches being as they are.
  if (sound.trial.has_ranks() && description.has_shard) return;
  // A large batch that was cut down to a few rows stays so.
  int most_rows = sample ? 0 : source.rows;
  for (const BatchRecipe& batch : sound.trial.batches)
    most_rows = std::max(most_rows, static_cast<int>(rows_of(batch, description).size()));
  std::vector<BatchRecipe> candidates = hard_splits(source, sound.trial.strategy, sound.trial.gpus, most_rows);
  if (candidates.empty() || run.status == RunResult::Status::failed) return;
  const int stride = sound.trial.batches.front().stride;
  for (BatchRecipe& batch : candidates) batch.stride = stride;

  Trial validated = check.judge.reference_for(sound.trial, Against::whole);
  if (sample) validated.devices = sample->gpu;
  validated.repairs.insert({repair::kHoldState, repair::kFreezeNorms});
  // BatchNorm over vectors refuses a single row on any device, and whoever accepts it has accepted that.
  validated.batches = {{.index = source.index, .rows = {0}, .stride = stride}};
  if (sound.strict && !sound.trial.traits().deals_rows && check.judge.run_kept(validated).failure) {
    std::erase_if(candidates, [&](const BatchRecipe& batch) {
      return has_small_shard(static_cast<int>(batch.rows.size()), sound.trial.gpus);
    });
    add_once(
        check.result.warnings,
        "the model refuses a single row, which a last, short batch can leave on a GPU; `drop_last=True` avoids that");
  }
  const Against against = sound.strict ? Against::whole : sound.against;
  Trial trial = sound.strict.value_or(sound.trial);
  // Validating takes the whole batch, which the sample is there to avoid. It matters only if something disagrees.
  trial.batches = candidates;
  if (sample && !is_real(sample->gpu) && std::ssize(candidates) <= steps) {
    if (const Outcome outcome = check.judge.assess(trial, against); outcome.agrees()) {
      add_widths(outcome, check.result.coverage);
      check.result.coverage.hard_splits += static_cast<int>(candidates.size());
      return;
    }
  }
  validated.batches = {{.index = source.index, .stride = stride}};
  validated.batches.insert(validated.batches.end(), candidates.begin(), candidates.end());
  const std::vector<bool> valid = check.runner.experiment(ValidateBatches{validated, {}, against == Against::series});
  size_t place = 0;
  std::erase_if(candidates, [&](const BatchRecipe& /*batch*/) { return !valid[place++]; });

  // Every step's gradients are recorded, so only a few fit in one trial.
  for (auto next = candidates.begin(); next != candidates.end() && run.status != RunResult::Status::failed;
       next += std::ssize(trial.batches)) {
    trial.batches.assign(next, next + std::min(steps, candidates.end() - next));
    // A model with state may fail on these batches even on one device. Then they say nothing about the split.
    if (check.judge.run_kept(check.judge.reference_for(trial, Against::whole)).failure) continue;
    const Investigation found = log.examine(trial, against, check.judge.assess(trial, against), run);
    if (run.status == RunResult::Status::skipped)
      run.status = RunResult::Status::ok;  // only dpcheck's own batch was at fault
    add_widths(found.outcome, check.result.coverage);
    check.result.coverage.hard_splits += static_cast<int>(trial.batches.size());
  }
}

}  // namespace dpcheck
