// The defaults that `[tool.dpcheck]` in the nearest pyproject.toml gives.
#pragma once

#include "supervisor/input/options.h"

namespace dpcheck {

// Throws BadScenario.
Options project_options();

// "warning" or "error". Throws BadScenario.
bool fails_on_warnings(const std::string& least_severity);

}  // namespace dpcheck
