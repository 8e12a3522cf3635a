// Batches that dpcheck cannot split. The strategy is then skipped, and nobody is blamed.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

namespace {

// Real ranks collate their own batches, so a failure may come from dpcheck's cut of a finished one.
std::optional<Diagnosis> broken_cut(const FailedTrial& given) {
  const Description& description = given.runner().description();
  if (!given.on_ranks() || !given.raised() || description.has_shard || description.has_collate) return std::nullopt;
  if (std::optional<Diagnosis> too_small = small_shard(given)) return too_small;

  Trial alone = given.on_one_gpu();
  const std::vector<int> rows =
      rows_of(given.trial.batches.at(given.failure().step < 0 ? 0 : given.failure().step), description);
  const auto each = std::ssize(rows) / given.trial.gpus;
  const auto first = rows.begin() + each * std::max(given.failure().replica, 0);
  alone.batches = {{given.trial.batches.at(std::max(given.failure().step, 0)).index, {first, first + each}}};
  const std::optional<Failure> failure = given.runner().run(alone).failure;
  if (!failure) return std::nullopt;
  return Diagnosis{.skip = fmt::format("one rank's rows, cut from the finished batch, fail even on one GPU ({}); give "
                                       "the scenario `shard` or `collate`",
                                       first_line(failure->message))};
}

// The search has found no rows to cut, so the call has none: a sampler that takes only a count, say.
std::optional<Diagnosis> nothing_to_cut(const FailedTrial& given) {
  if (!given.outcome.uncut) return std::nullopt;
  return Diagnosis{.skip = "the wrapper found nothing to cut in the arguments, so every replica did the whole work"};
}

const Experiment kBrokenCutExperiment(Stage::split, 10, broken_cut);
const Experiment kNothingToCutExperiment(Stage::split, 30, nothing_to_cut);

}  // namespace

}  // namespace dpcheck
