// A wrong confident name is worse than none, so this only gathers evidence.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> unexplained(const FailedTrial& given) {
  const std::vector<JudgedTensor>& differences = given.outcome.differences;
  const bool raises_first = given.outcome.raises() && given.failure().step <= given.step();
  Finding finding{.code = "unexplained",
                  .where = given.place(),
                  .fix = "no experiment established the cause; start from the evidence above",
                  .replica = given.failure().replica,
                  .traceback = given.failure().traceback};
  if (raises_first || differences.empty()) {
    finding.message =
        given.outcome.raises() ? first_line(given.failure().message) : "the ranks end the step unlike each other";
  } else {
    finding.subject = differences.front().error.name;
    finding.message = describe_tensor(differences.front().error) + " differs from the reference";
  }
  if (!given.on_replicas()) return Diagnosis{{finding}};

  Trial series = given.on_one_gpu();
  series.wrapping = Wrapping::series;
  series.gpus = given.trial.gpus;
  series.spread = given.trial.spread;
  try {
    const bool split_agrees = given.assess(series).agrees();
    finding.evidence.emplace_back(
        split_agrees ? "the same shards agree when they run one after another, so the cause lies in the replicas"
                     : "the same shards fail when they run one after another, so the cause lies in the split");
    const Divergence first = given.runner().experiment(FindDivergence{series});
    if (!split_agrees && first.found)
      finding.related.push_back({first.where, fmt::format("`{}` is the first operator that differs", first.operation)});
  } catch (const CannotCheck&) {
    finding.evidence.emplace_back("the same shards could not be run one after another");
  }
  return Diagnosis{{finding}};
}

}  // namespace dpcheck::experiments
