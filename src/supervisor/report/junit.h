#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct DoctorReport;

// JUnit XML, with one test case for each scenario. `report` is given only by `dpcheck doctor`.
std::string format_junit(const Results& results, const DoctorReport* report = nullptr);

}  // namespace dpcheck
