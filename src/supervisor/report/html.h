#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct Checkup;

// One page that loads nothing and runs nothing. `checkup` is the doctor's, if these are its results.
std::string format_html(const Results& results, const Checkup* checkup = nullptr);

}  // namespace dpcheck
