// Patches for scripts: see Note [Fixes are edits].
#pragma once

#include "supervisor/check/patch_search.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

// Whether one GPU makes the same first updates from the same rows with the edits. Nothing if that cannot be told.
std::optional<bool> script_keeps_one_gpu(ScriptRunner& runner, const ScenarioResult& result, const PatchedFiles& files);

}  // namespace dpcheck
