// Tells a script's own failure from one that the fence has caused.
#pragma once

#include "supervisor/workers/script_run.h"

namespace dpcheck {

// For a run that has failed; `failed` has the journals of processes that were no ranks. Returns whether a refusal has
// ended it after its training, which can still be judged. Throws CannotCheck if one may have ended it sooner.
bool was_refused_after_training(const Failure& failure, const ScriptEnding& ending,
                                const std::vector<RankJournal>& ranks, const std::vector<EndEntry>& failed);

}  // namespace dpcheck
