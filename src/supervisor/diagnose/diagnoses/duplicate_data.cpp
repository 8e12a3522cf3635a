// Ranks that were given the same rows.
#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kDuplicateData({.name = "duplicate-data", .place = 250, .text = R"entry(
Several ranks train on the same rows.

DDP does not split data. Without a `DistributedSampler`, or with sharding that ignores the rank, the ranks compute the
same gradient, and the extra GPUs add nothing.

Choose each rank's rows by its rank, for example with a `DistributedSampler`.

@@ --strategy ddp
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def shard(batch, rank, world):
-    return batch[::world]
+    return batch[rank::world]


 def step(model, batch, device):
     return model(batch.to(device)).square().mean()
)entry"});

namespace {

std::optional<Diagnosis> duplicate_data(const FailedTrial& given) {
  if (!given.outcome.duplicate_rows) return std::nullopt;
  Diagnosis diagnosis{{{.code = kDuplicateData.name(),
                        .message = "ranks 0 and 1 are given the same rows, so the second GPU adds nothing",
                        .where = given.runner().description().shard_place,
                        .subject = "shard",
                        .fix = "give each rank rows of its own, as DistributedSampler does",
                        .repair = "equal runs of rows for each rank"}}};
  const std::vector<BatchSummary>& batches = given.runner().description().batches;
  const bool divides = std::ranges::all_of(
      batches, [&](const BatchSummary& one) { return one.rows > 0 && one.rows % given.trial.gpus == 0; });
  if (divides && !given.trial.has(repair::kDefaultShard)) diagnosis.repaired = given.trial.with(repair::kDefaultShard);
  return diagnosis;
}

const Experiment kDuplicateDataExperiment(Stage::seen, 30, duplicate_data);

}  // namespace

}  // namespace dpcheck
