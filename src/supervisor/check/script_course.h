// How far a script is followed, and the controls for what dpcheck pretends on the way: see Note [Skipping ahead].
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

// Each of these may watch the script again on another course, in place of its first run.

// A script that counts on the size of its batches may trip over those that were cut down.
void undo_harmful_cutting(ScriptRunner& runner, ScenarioResult& result);

// An error after skipping, a short epoch or a filled evaluation is the script's only if it comes without them too.
void undo_harmful_skipping(ScriptRunner& runner, ScenarioResult& result);

// How far the script has run with whole epochs.
struct Reach {
  int updates = 0;
  bool is_end = false;
};

// Follows them for as long as `budget` seconds allow, and keeps that run if it shows anything new.
Reach look_further(ScriptRunner& runner, std::optional<double> budget);

// The claims on the run as a whole.
void describe_course(const ScriptRunner& runner, const Reach& reach, ScenarioResult& result);

}  // namespace dpcheck
