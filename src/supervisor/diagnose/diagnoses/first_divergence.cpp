// The split alone explains the failure, and some rows get other values without their neighbours: rows interact.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> first_divergence(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against != Against::whole || given.outcome.differences.empty())
    return std::nullopt;
  // Rows that interact change the forward pass. A script's ranks have no loss that would show it.
  const bool has_loss = given.runner().description().sees_loss || !given.on_ranks();
  if (has_loss && given.outcome.differences.front().error.role == TensorRole::gradient) return std::nullopt;
  const Trial whole = given.on_one_gpu();
  if (std::ssize(rows_of(whole.batches.back(), given.runner().description())) < 2) return std::nullopt;
  if (given.judge.assess(given.trial, Against::series).step() <= given.step()) return std::nullopt;

  // The first rows of a batch keep their indices and their lists, so only their neighbours are gone.
  const int shards = std::min<int>(
      given.trial.gpus, static_cast<int>(rows_of(whole.batches.back(), given.runner().description()).size()));
  const Divergence first = given.runner().experiment(FindDivergence{whole, {}, shards});
  // Under DataParallel the step sees the whole batch, and only forward is split.
  if (!first.found || ((given.on_replicas() || !has_loss) && !first.inside_call)) return std::nullopt;
  return Diagnosis{
      .findings = {{.code = "rows-interact",
                    .message = fmt::format("`{}` gives a row another result when the other shards' rows are absent",
                                           first.operation),
                    .where = first.where,
                    .subject = first.operation,
                    .evidence = {fmt::format("every operator before it agrees, and {} after it do not", first.later)},
                    .fix = given.on_ranks()
                               ? "gather the rows of all ranks first, with `torch.distributed.nn.functional.all_gather`"
                               : "return per-row values from forward, and combine the rows in the step",
                    .repair = "the shards in series as the reference"}},
      .repaired = given.trial,
      .against_series = true,
      .proven = true};
}

}  // namespace dpcheck::experiments
