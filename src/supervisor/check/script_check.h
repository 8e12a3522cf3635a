// Checks a script: its loop as the user sees it run, its updates against one GPU, and its calls on hard splits.
#pragma once

#include "supervisor/check/suite.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

struct ScriptCheck {
  ScriptCall call;
  std::string out;
  std::string save_scenario;
  std::string only_model;  // of a bundle
  Permissions allowed;
  std::optional<double> budget = 600;  // seconds
};

// Checking it runs the script in its folder, and throws CannotCheck if no model ran.
Suite script_suite(const ScriptCheck& check, const Options& options);

}  // namespace dpcheck
