// Under ZeRO's third stage a weight is empty outside its own module's forward, and most operators take that quietly.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/sharded/forward_trace.h"

namespace dpcheck {
namespace {

std::optional<Diagnosis> keep_weights_whole(const FailedTrial& given) {
  const Trial trial = given.trial.with(repair::kWholeWeights);
  if (!given.is_script() || trial == given.trial || !given.on_ranks() ||
      std::ranges::count(first_run_of(given).front().engines, 3, &EngineEntry::stage) == 0)
    return std::nullopt;
  const TrialRun watched = given.watch(given.trial);
  for (const RankJournal& journal : *watched.journals) {
    const auto empty =
        std::ranges::find_if(journal.empty_weights, [](const EmptyWeightEntry& one) { return one.step >= 0; });
    if (empty == journal.empty_weights.end()) continue;
    if (!given.helps(trial)) break;
    return Diagnosis{
        {{.code = kWrongShardLayout.name(),
          .message = fmt::format("this takes `{}` for the whole weight, and it is empty here", empty->name),
          .where = empty->site,
          .subject = empty->name,
          .evidence = {"ZeRO's third stage gathers a weight only while its own module runs"},
          .fix = "use the weight inside that module's `forward`, or read it under `deepspeed.zero.GatheredParameters` "
                 "on every rank",
          .repair = "ZeRO's second stage, which keeps weights whole"}},
        trial};
  }
  return std::nullopt;
}

const Experiment kWholeWeightsExperiment(Stage::seen, 40, keep_weights_whole);

}  // namespace
}  // namespace dpcheck
