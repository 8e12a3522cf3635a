#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

// An `::error` line for each finding that fails its scenario. Empty outside GitHub Actions.
std::string format_annotations(const Results& results);

}  // namespace dpcheck
