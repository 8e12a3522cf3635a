// The calls that a script's first run has copied, replayed as scenarios. That gives what no run of the script can:
// batches that it never makes, a wrapper that it does not have, a shrunk failure, and a scenario to save.
#pragma once

#include "supervisor/check/script_check.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

struct CallReplay {
  const ScriptCheck& check;
  ScriptRunner& runner;
  Options options;
  Progress progress;
};

// Adds to what the runs of the script have shown. With `alone`, they have compared nothing.
void replay_calls(const CallReplay& replay, bool alone, ScenarioResult& result);

void save_scenarios(const CallReplay& replay, ScenarioResult& result);

}  // namespace dpcheck
