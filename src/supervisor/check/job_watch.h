// `dpcheck watch`: runs the real job once, and says what went wrong in it.
#pragma once

#include "supervisor/check/context.h"
#include "supervisor/check/script_check.h"
#include "supervisor/watch/supervision.h"

namespace dpcheck {

struct WatchResult {
  Results results;  // of the one dpcheck that judges
  int job_status = 0;
  Culprit blame = Culprit::none;

  // The job's own, unless that is 0 or dpcheck has ended it.
  int exit_status() const;
  bool was_ended = false;
};

// Throws BadScenario before the job starts, and nothing afterwards. Without `devices` it gets the GPUs as they are.
void watch_job(const ScriptCheck& check, const Options& options, bool has_devices, const Announcer& announcer,
               const Progress& progress, WatchResult& result);

void add_cause(Cause cause, const Script& script, const JobRanks& ranks, const Options& options,
               ScenarioResult& scenario);

}  // namespace dpcheck
