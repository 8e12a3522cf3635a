// A row's result depends on the other rows of its shard.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/sharded/forward_trace.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kRowsInteract({.name = "rows-interact", .place = 180, .may_be_intended = true, .text = R"entry(
The result for a row depends on which rows are beside it.

BatchNorm in training mode, negatives drawn from the batch and any statistic over the row axis see one shard instead of
the batch. The model that is trained then depends on the number of GPUs.

Use a per-row layer such as `LayerNorm` or `GroupNorm`, use `SyncBatchNorm` under DDP, or move the computation after the
gather. If you intend the difference, copy the `accept` line from the finding into the scenario, and the rest is still
checked.

@@ --strategy dp
 import torch
 from torch import nn


 def model():
-    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
+    return nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4))


 def batches():
     yield torch.randn(8, 3)
)entry"});

namespace {

// Take the batch's statistics out of BatchNorm, on both sides. Whatever still differs is another fault.
std::optional<Diagnosis> freeze_norms(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against != Against::whole ||
      given.trial.has(repair::kFreezeNorms) || !given.outcome.run.any(&Observation::used_batch_statistics) ||
      given.outcome.differences.empty()) {
    return std::nullopt;
  }
  const std::vector<Event> norms = given.watch(given.on_one_gpu()).events(Event::Kind::batch_statistics);
  const Trial trial = given.trial.with(repair::kFreezeNorms);
  const Outcome frozen = given.assess(trial);
  // Another fault may keep the step wrong, but then the norms' own statistics must have been wrong before.
  const auto is_statistic = [](const JudgedTensor& one) { return one.error.role == TensorRole::buffer; };
  const bool statistics_mended = std::ranges::count_if(frozen.differences, is_statistic) <
                                 std::ranges::count_if(given.outcome.differences, is_statistic);
  if (norms.empty() || frozen.reference_failed || (!frozen.moved_on_from(given.outcome) && !statistics_mended))
    return std::nullopt;

  const std::vector<std::string> modules = subjects_of(norms);
  const bool several = modules.size() > 1;
  return Diagnosis{
      {{.code = kRowsInteract.name(),
        .message = fmt::format("{} normalise{} each shard by that shard's own statistics",
                               modules.empty() ? "BatchNorm" : quoted_list(modules), several ? "" : "s"),
        .where = norms.front().where,
        .subject = norms.front().subject,
        .fix = given.on_ranks()
                   ? "convert the model with `nn.SyncBatchNorm.convert_sync_batchnorm`, or use LayerNorm or GroupNorm"
                   : "use LayerNorm or GroupNorm, or SyncBatchNorm under DDP",
        .repair = "stored statistics in place of the batch's",
        .modules = modules,
        .warning = true}},
      trial};
}

Divergence diverging_operator(const FailedTrial& given) {
  Trial whole = given.on_one_gpu();
  if (given.is_script()) {
    Trial shards = given.trial;
    shards.batches = whole.batches;
    if (given.on_replicas()) shards.wrapping = Wrapping::series;
    return given.runner().experiment(FindDivergence{shards});
  }
  // The first rows of a batch keep their indices and their lists, so only their neighbours are gone.
  const int rows = static_cast<int>(rows_of(whole.batches.back(), given.runner().description()).size());
  if (rows < 2) return {};
  Divergence first = given.runner().experiment(FindDivergence{whole, {}, std::min(given.trial.gpus, rows)});
  if (first.found && first.inside_call) return first;
  // The batch's maximum may lie in the first shard, which then agrees. So the other shards are tried too.
  static const std::set<std::string> extremes{"max", "min", "amax", "amin", "aminmax"};
  std::tie(whole.strategy, whole.wrapping, whole.gpus) =
      std::tuple(StrategyKind::dp, Wrapping::series, given.trial.gpus);
  const Divergence any = given.runner().experiment(FindDivergence{whole});
  return extremes.contains(any.operation) ? any : first;
}

// As in context parallelism. Every rank has all rows then, so their interaction cannot be the cause.
bool have_parts_of_same_rows(const FailedTrial& given) {
  const std::vector<RankJournal>& ranks = first_run_of(given);
  return !ranks[0].batches.empty() && !ranks[1].batches.empty() && !ranks[0].batches[0].digests.empty() &&
         ranks[0].batches[0].digests == ranks[1].batches[0].digests && !ranks_share_inputs(given.outcome.run) &&
         std::ranges::all_of(shard_rows(given.outcome.run, 0),
                             [&](int64_t rows) { return rows == std::ssize(ranks[0].batches[0].digests); });
}

// The split alone explains the failure, and some rows get other values without their neighbours: rows interact.
std::optional<Diagnosis> first_divergence(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against != Against::whole || given.outcome.differences.empty())
    return std::nullopt;
  // Rows that interact change the loss, so gradients that differ alone have another cause. Replayed calls have no loss
  // that would show it, and in half precision the change may be lost in the loss's rounding.
  const bool has_loss = given.runner().description().sees_loss || !given.on_ranks();
  const auto is_gradient = [](const JudgedTensor& one) { return one.error.role == TensorRole::gradient; };
  if (has_loss && given.trial.precision == Precision::float64 &&
      std::ranges::all_of(given.outcome.differences, is_gradient))
    return std::nullopt;
  if (given.judge.assess(given.trial, Against::series).step() <= given.step()) return std::nullopt;
  const Divergence first = diverging_operator(given);
  // Under DataParallel the step sees the whole batch, and only forward is split.
  if (!first.found || ((given.on_replicas() || !has_loss) && !first.inside_call)) return std::nullopt;
  // Where a script's ranks can each be given the whole batch, no row lacks its neighbours.
  const Trial together = given.trial.with(repair::kWholeBatches);
  const bool can_join = given.on_ranks() && given.trial.feed.deal != Deal::none && given.assess(together).agrees();
  if (given.is_script() && given.on_ranks() && !can_join && have_parts_of_same_rows(given)) {
    Diagnosis vague = unexplained(given);
    vague.findings.front().related.push_back(
        {first.where, fmt::format("the ranks have parts of the same rows, and `{}` is the first operator that differs",
                                  first.operation)});
    return vague;
  }
  // If the gradient is a weighted sum of the shards' own terms, the fault is their weights, and rows do not interact.
  if (given.is_script() && given.on_ranks() && !can_join && is_only_weighting(given)) return std::nullopt;
  return Diagnosis{
      .findings = {{.code = kRowsInteract.name(),
                    .message = fmt::format("`{}` gives a row another result when the other shards' rows are absent",
                                           first.operation),
                    .where = first.where,
                    .subject = first.operation,
                    .evidence = {fmt::format("every operator before it agrees, and {} after it do not", first.later)},
                    .fix = given.on_ranks()
                               ? "gather the rows of all ranks first, with `torch.distributed.nn.functional.all_gather`"
                               : "return per-row values from forward, and combine the rows in the step",
                    .repair = can_join ? "the rows of all ranks on each" : "the shards in series as the reference",
                    .warning =
                        given.on_ranks() && (!first.inside_call || first.operation.starts_with("cross_entropy"))}},
      .repaired = given.trial,
      .against_series = true,
      .proven = true};
}

const Experiment kFreezeNormsExperiment(Stage::split, 40, freeze_norms);
const Experiment kFreezeShardedNormsExperiment(Stage::sharded, 15, freeze_norms);
const Experiment kFirstDivergenceExperiment(Stage::elimination, 20, first_divergence);

}  // namespace

}  // namespace dpcheck
