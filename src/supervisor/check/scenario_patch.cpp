#include "supervisor/check/scenario_patch.h"

#include "os/fence/server.h"
#include "supervisor/check/scenario_check.h"

namespace dpcheck {

ScenarioFile ScenarioPatcher::inside_fence(ScenarioFile file, const PatchedFiles& files) {
  // `run` lets a scenario use the network, so its patched copy may too.
  if (!fence_) fence_.emplace(out_.emplace().path(), "patch", Permissions{.servers = {std::string(kAnyServer)}});
  fence_->patched = files;
  fence_->reset();
  file.source.arguments = fence_->command();
  return file;
}

std::string ScenarioPatcher::find_harm(const ScenarioResult& result, const PatchedFiles& files) {
  constexpr size_t kMostSteps = 3;
  WorkerPools pools;
  TrialRunner original(cluster_, pools, load_for(result.file, options_, 1), 0, options_.timeout);
  TrialRunner patched(cluster_, pools, load_for(inside_fence(result.file, files), options_, 1), 0, options_.timeout);
  Trial trial{.strategy = result.findings.front().trial.strategy, .devices = Devices::virtual_gpu};
  for (const BatchSummary& batch : original.description().batches) {
    if (trial.batches.size() < kMostSteps) trial.batches.push_back({batch.index});
  }
  for (const std::set<Repair>& repairs : repairs_to_run_alone(result)) {
    for (const Precision precision : {Precision::float64, Precision::model}) {
      std::tie(trial.repairs, trial.precision) = std::pair(repairs, precision);
      const TrialRun before = original.run(trial);
      if (before.failure) continue;
      const TrialRun after = patched.run(trial);
      if (after.failure) continue;
      const std::optional<bool> same = compute_alike(original, before, after, trial, INT_MAX);
      return !same ? kCannotCompareSources : *same ? "" : kChangesOneGpu;
    }
  }
  return kCannotCompareSources;
}

void ScenarioPatcher::patch(int gpus_present, const Progress& progress, ScenarioResult& result) {
  if (result.file.source.kind != Source::Kind::python || result.findings.empty()) return;
  if (options_.proves_patches && cluster_.world() > 1)
    return result.notes.emplace_back("no patch: run it without the launcher, whose ranks would not see the edits"),
           void();
  const std::scoped_lock lock(mutex_);
  Options quick = options_;
  std::tie(quick.shrink, quick.soak_seconds) = std::pair(false, 0);
  const auto check = [&](const PatchedFiles& files) {
    WorkerPools pools;
    return check_scenario(inside_fence(result.file, files), quick, cluster_, pools, gpus_present,
                          [](const std::string&) {});
  };
  const auto began = std::chrono::steady_clock::now();
  find_patch({check, [&](const PatchedFiles& files) { return find_harm(result, files); }}, options_, progress, result);
  result.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace dpcheck
