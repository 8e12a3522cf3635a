#include "supervisor/check/script_soak.h"

#include <fmt/format.h>

#include <algorithm>

#include "os/fence/refusal.h"
#include "supervisor/check/job_watch.h"
#include "supervisor/check/script_command.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

void soak_script(const ScriptCheck& check, const Options& options, const std::vector<Gpu>& gpus,
                 const Progress& progress, ScenarioResult& result) {
  if (options.soak_seconds <= 0) return;
  if (result.status() != 0) return result.checks.skipped(CheckId::soak, "the soak, since the script has not passed");
  const Script script = plan_script(check.call, options, static_cast<int>(gpus.size()));
  Cluster cluster;
  Reruns reruns(script, gpus, cluster, std::filesystem::absolute(check.out), check.allowed, progress);
  const double deadline = monotonic_seconds() + options.soak_seconds;
  int64_t updates = 0;
  int64_t layers = 0;
  for (int starts = 0; starts == 0 || monotonic_seconds() < deadline; ++starts) {
    const bool rotates = starts % 2 == 1 && reruns.has(Reruns::Place::other_gpus);
    const Rerun soak = reruns.run({.soak_seconds = std::max(deadline - monotonic_seconds(), 1.0)}, "soaking",
                                  rotates ? Reruns::Place::other_gpus : Reruns::Place::same);
    const JobRanks ranks = soak.ranks->all();
    std::optional<Cause> cause = describe_corruption(ranks);
    if (cause) explain_corruption(reruns, ranks, *cause);
    if (const WatchedRank* raised = soak.ranks->first_to_raise(); !cause && raised != nullptr)
      explain_by_machine(reruns, ranks, cause.emplace(describe_exception(*raised)));
    if (!cause && soak.ending.status != 0 && find_lost(ranks) != nullptr)
      cause = describe_lost_rank(*find_lost(ranks), soak.ending.status);
    if (!cause && soak.ending.stalled && !ranks.empty())
      cause = Cause{describe_hang(ranks, monotonic_seconds() - deadline)};
    if (cause) {
      add_cause(*cause, script, ranks, options, result);
      result.blocked = "the soak ended at its first failure";
      return result.checks.failed(CheckId::soak, cause->finding.message);
    }
    updates += ranks.empty() ? 0 : ranks[0]->pulse.update;
    layers += count_repeated_layers(ranks);
  }
  if (layers == 0)
    return result.checks.skipped(CheckId::soak, "the soak, since no layer of the model could be computed twice");
  result.checks.held(CheckId::soak,
                     fmt::format("that in a soak of {}, {} gave the same bits twice and no ranks drifted",
                                 counted(updates, "update"), counted(layers, "layer")));
}

}  // namespace dpcheck
