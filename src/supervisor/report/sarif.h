// SARIF 2.1.0, for code scanning and editors.
#pragma once

#include "supervisor/diagnose/result.h"

namespace dpcheck {

std::string format_sarif(const Results& results);

}  // namespace dpcheck
