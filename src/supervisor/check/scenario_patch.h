// Patches for Python scenarios: see Note [Fixes are edits].
#pragma once

#include <mutex>

#include "supervisor/check/patch_search.h"

namespace dpcheck {

// Scenarios take turns in one fence, so that its workers load torch only once.
class ScenarioPatcher {
 public:
  ScenarioPatcher(const Options& options, Cluster& cluster) : options_(options), cluster_(cluster) {}

  void patch(int gpus_present, const Progress& progress, ScenarioResult& result);

 private:
  ScenarioFile inside_fence(ScenarioFile file, const PatchedFiles& files);
  std::string find_harm(const ScenarioResult& result, const PatchedFiles& files);

  const Options& options_;
  Cluster& cluster_;
  std::mutex mutex_;
  std::optional<TemporaryFolder> out_;
  std::optional<Fence> fence_;
};

}  // namespace dpcheck
