#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct DoctorReport;

// JUnit XML, with one test case for each scenario. `report` is the doctor's, if these are its results.
std::string format_junit(const Results& results, const DoctorReport* report = nullptr);

}  // namespace dpcheck
