// Whether a script fits: for `dpcheck memory`, and as the last check of `exec`.
#pragma once

#include "supervisor/check/context.h"
#include "supervisor/check/script_check.h"
#include "supervisor/memory/memory_check.h"

namespace dpcheck {

// Throws BadScenario and CannotCheck.
void check_script_memory(const ScriptCheck& check, const Options& options, const Progress& progress,
                         MemoryResult& result);

// Does nothing unless a capacity is known.
void check_fit(const ScriptCheck& check, const Options& options, const std::vector<Gpu>& gpus, const Progress& progress,
               ScenarioResult& result);

}  // namespace dpcheck
