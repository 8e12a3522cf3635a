// The command line of a script, as the user has put it after `exec`.
#pragma once

#include "supervisor/input/scenario.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

// The command and the GPUs for it. Throws BadScenario.
Script plan_script(const ScriptCall& call, const Options& options, int gpus_present, OtherHosts* other_hosts = nullptr);

// How reports name it. Throws BadScenario.
ScenarioFile file_of(const ScriptCall& call);

// The most real GPUs that it could use.
int gpus_wanted(const ScriptCall& call);

// The user's file, or else the module. Throws BadScenario.
std::string script_path(const std::vector<std::string>& words);

}  // namespace dpcheck
