// Real ranks collate their own batches. If dpcheck's cut of a finished batch is what fails, nobody is to blame.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> broken_cut(const FailedTrial& given) {
  const Description& description = given.runner().description();
  if (!given.on_ranks() || given.trial.recorded || !given.raised() || description.has_shard || description.has_collate)
    return std::nullopt;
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

}  // namespace dpcheck::experiments
