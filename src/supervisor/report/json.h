#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

// The report for programs, as docs/formats.md describes it.
std::string format_json(const Results& results);

}  // namespace dpcheck
