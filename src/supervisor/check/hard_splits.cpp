// The ladder's last rung: batches made from the user's rows, which an epoch would bring sooner or later.
#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/check/ladder.h"
#include "supervisor/judge/derived.h"

namespace dpcheck {

void Ladder::try_hard_splits(const Investigation& sound, RunResult& run) {
  const Description& description = runner_.description();
  const BatchSummary& source = *std::ranges::max_element(description.batches, {}, &BatchSummary::rows);
  // A scenario's own `shard` may count on the batches being as they are.
  if (sound.trial.has_ranks() && description.has_shard) return;
  // A large batch that was cut down to a few rows stays so.
  int most_rows = sample_ ? 0 : source.rows;
  for (const BatchRecipe& batch : sound.trial.batches)
    most_rows = std::max(most_rows, static_cast<int>(rows_of(batch, description).size()));
  std::vector<BatchRecipe> candidates = hard_splits(source, sound.trial.strategy, sound.trial.gpus, most_rows);
  if (candidates.empty() || run.status == RunResult::Status::failed) return;

  Trial validated = judge_.reference_for(sound.trial, Against::whole);
  if (sample_) validated.devices = sample_->gpu;
  validated.model.hold_state = validated.model.freeze_norms = true;
  // BatchNorm over vectors refuses a single row on any device, and whoever accepts it has accepted that.
  validated.batches = {{source.index, {0}}};
  if (sound.strict && sound.trial.strategy == StrategyKind::dp && judge_.run_kept(validated).failure) {
    std::erase_if(candidates, [&](const BatchRecipe& batch) {
      return has_small_shard(static_cast<int>(batch.rows.size()), sound.trial.gpus);
    });
    add_once(
        result_.warnings,
        "the model refuses a single row, which a last, short batch can leave on a GPU; `drop_last=True` avoids that");
  }
  validated.batches = {{source.index}};
  validated.batches.insert(validated.batches.end(), candidates.begin(), candidates.end());
  const Against against = sound.strict ? Against::whole : sound.against;
  const std::vector<bool> valid = runner_.experiment(ValidateBatches{validated, {}, against == Against::series});
  Trial trial = sound.strict.value_or(sound.trial);
  size_t place = 0;
  std::erase_if(candidates, [&](const BatchRecipe& /*batch*/) { return !valid[place++]; });

  // A large model takes them a few at a time, since every step's gradients are recorded.
  for (auto next = candidates.begin(); next != candidates.end() && run.status != RunResult::Status::failed;
       next += std::ssize(trial.batches)) {
    trial.batches.assign(next, next + std::min(affordable_steps_, candidates.end() - next));
    // In the order of these steps a model with state may fail even on one device, and then they show nothing.
    if (judge_.run_kept(judge_.reference_for(trial, Against::whole)).failure) continue;
    const Investigation found = look_into(trial, against, judge_.assess(trial, against), run);
    if (run.status == RunResult::Status::skipped)
      run.status = RunResult::Status::ok;  // only dpcheck's own batch was at fault
    add_widths(found.outcome, result_.coverage);
    result_.coverage.hard_splits += static_cast<int>(trial.batches.size());
  }
}

}  // namespace dpcheck
