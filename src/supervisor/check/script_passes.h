// Where the first run's shortened passes mislead, the script is watched again with other ones.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

// A script that counts its batches by the size of its dataset may trip over a shortened pass, or never fill a window of
// accumulation. Then its passes are left whole.
void undo_harmful_shortening(ScriptRunner& runner, ScenarioResult& result);

// Ranks that make unequal numbers of backward passes in an epoch hang only when the first of them ends, and never if
// the script counts steps in place of epochs. So the later epochs get one batch each, to see which.
void hasten_to_the_end(ScriptRunner& runner, ScenarioResult& result);

// A script that counts on the size of its batches may trip over those that were cut down.
void undo_harmful_cutting(ScriptRunner& runner, ScenarioResult& result);

}  // namespace dpcheck
