#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct DoctorReport;

// One page that loads nothing and runs nothing. `report` is the doctor's, if these are its results.
std::string format_html(const Results& results, const DoctorReport* report = nullptr);

}  // namespace dpcheck
