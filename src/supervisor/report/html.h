#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct DoctorReport;

// One HTML page, with no script and no external resource. `report` is given only by `dpcheck doctor`.
std::string format_html(const Results& results, const DoctorReport* report = nullptr);

}  // namespace dpcheck
