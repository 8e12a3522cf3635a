// Note [Fixes are edits]
// Rules in dpcheck/_edits propose edits of the user's source for a finding. Each is tried on a copy inside the fence,
// with no repair in memory. If another finding then shows, that gets its edits in turn. A patch is offered only if the
// whole check passes with it, on the same GPUs and with no check lost, the data sets are the same, and one GPU still
// computes, prints and saves what it did.
#pragma once

#include "supervisor/check/context.h"
#include "supervisor/workers/fence.h"

namespace dpcheck {

struct PatchTrials {
  std::function<ScenarioResult(const PatchedFiles&)> check;
  // For the files that were checked last. It continues "an edit passes the check, but ", and is empty if there is none.
  std::function<std::string(const PatchedFiles&)> find_harm;
};

inline constexpr const char* kChangesOneGpu = "changes what one GPU computes";
inline constexpr const char* kCannotCompareSources = "cannot be compared with the original on one GPU";

// Without `options.proves_patches`, it only notes whether there is something to try.
void find_patch(const PatchTrials& trials, const Options& options, const Progress& progress, ScenarioResult& result);

// Sets of repairs that let the unedited source run on one GPU without changing its results, the smallest set first.
std::vector<std::set<Repair>> repairs_to_run_alone(const ScenarioResult& result);

// Over the first `steps` steps of two runs on one GPU. Nothing if they have nothing to compare.
std::optional<bool> compute_alike(TrialRunner& runner, const TrialRun& original, const TrialRun& patched,
                                  const Trial& trial, int steps);

}  // namespace dpcheck
