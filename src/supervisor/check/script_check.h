// A script as a source of scenarios: it runs once, and each of its models then climbs the ladder.
#pragma once

#include "supervisor/check/suite.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

// The command and the GPUs for it. Throws BadScenario.
Script plan_script(const ScriptCall& call, const Options& options);

struct ScriptCheck {
  ScriptCall call;
  std::string out;
  std::string save_scenario;
  std::string only_model;
  std::vector<std::string> allow_write;
};

// Runs the script in its folder, inside a new `fence`. Throws CannotCheck if no model ran.
Suite capture_script(const ScriptCheck& check, Options options, std::unique_ptr<Fence>& fence);

}  // namespace dpcheck
