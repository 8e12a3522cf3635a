// The harm that an edit may do to a script which passes with it.
#pragma once

#include "supervisor/check/patch_search.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

// As PatchTrials::find_harm. `patched` has the ranks' journals of the edited script's first run.
std::string find_harm_to_script(ScriptRunner& runner, const ScenarioResult& result, const PatchedFiles& files,
                                const std::vector<RankJournal>& patched);

}  // namespace dpcheck
