// Give every replica or rank at least two rows, by repeating the batch's own.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/split/wordings.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kSmallShard({.name = "small-shard", .place = 80, .text = R"entry(
A shard of one row, or a GPU with no shard, breaks the model.

The last batch of an epoch is often short. With one row, a bare `squeeze()` removes the row axis too. With fewer shards
than GPUs, a spare replica can be called with the keyword arguments and no tensors. dpcheck makes such batches from your
rows, and marks the finding `derived`.

Name the axis in `squeeze`, and pass options that are not tensors by position. Otherwise drop the short batch with
`drop_last=True`.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
-        return super().forward(x).squeeze()
+        return super().forward(x).squeeze(1)


 def model():
     return Net(4, 1)


 def batches():
     yield torch.randn(3, 4)
)entry"});

const SplitWording kLoneRow{
    kSmallShard, "forward breaks on a shard of one row",
    "drop the last batch with `drop_last=True`, or make forward take one row (a bare `squeeze()` and BatchNorm do not)",
    "the lone row given twice"};

std::optional<Diagnosis> small_shard(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.is_script()) return std::nullopt;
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
      {{.code = kSmallShard.name(),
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

const Experiment kSmallShardExperiment(Stage::split, 80, small_shard);

}  // namespace dpcheck
