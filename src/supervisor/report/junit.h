#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct Checkup;

// JUnit XML, with one test case for each scenario. `checkup` is the doctor's, if these are its results.
std::string format_junit(const Results& results, const Checkup* checkup = nullptr);

}  // namespace dpcheck
