// Give every replica or rank at least two rows, by repeating the batch's own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> small_shard(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.trial.recorded) return std::nullopt;
  Trial trial = given.trial;
  BatchRecipe& batch = trial.batches.at(given.step());
  const std::vector<int> rows = rows_of(batch, given.runner().description());
  const int count = static_cast<int>(rows.size());
  const int each = (count + trial.gpus - 1) / trial.gpus;
  const bool too_few = count <= each * (trial.gpus - 1);
  if (count == 0 || !has_small_shard(count, trial.gpus)) return std::nullopt;

  batch.rows = repeat_evenly(rows, std::max(each, 2) * trial.gpus);
  const Outcome after = given.assess(trial);
  const bool stops_raising =
      given.raised() && !after.reference_failed && (!after.run.failure || after.run.failure->step > given.step());
  if (!stops_raising && (after.reference_failed || after.step() <= given.step())) return std::nullopt;
  return Diagnosis{
      {{.code = "small-shard",
        .message = too_few && each > 1 ? fmt::format("it breaks on {}, which leave some of the {} GPUs without a shard",
                                                     counted(count, "row"), trial.gpus)
                                       : fmt::format("it breaks on {} for {} GPUs, where one gets a single row or none",
                                                     counted(count, "row"), trial.gpus),
        .where = given.place(),
        .fix = "drop the last batch with `drop_last=True`, or assume neither two rows in a shard nor a shard for every "
               "GPU",
        .repair = fmt::format("the batch filled up to {} rows", batch.rows.size())}},
      trial};
}

}  // namespace dpcheck::experiments
