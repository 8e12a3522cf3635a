// What the processes of one run of a script have left in its folder.
#pragma once

#include "supervisor/workers/script.h"
#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

struct ScriptRun {
  TrialRun run;
  Reply reply;  // of rank 0
  Descriptor record;
  std::vector<MeetingEntry> meetings;  // that never came about
  std::optional<NodesEntry> asked;     // by a launcher inside, in place of a run
  std::optional<Failure> refused_at;   // where a refusal has ended it, after its training
};

// Throws CannotCheck if the run ended through no fault of the script's.
ScriptRun read_script_run(const std::filesystem::path& folder, const ScriptEnding& ending);

}  // namespace dpcheck
