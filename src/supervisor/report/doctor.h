// The doctor's checks as results, for people and for programs.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/hardware/doctor.h"

namespace dpcheck {

// The first failed check of each cause and place, with the others that show the same. In the order of the findings.
std::vector<std::vector<Check>> group_failures(const Checkup& checkup);

// Adds one scenario, named "doctor", so that every report and the exit status treat the machine like a model.
void add_checkup(const Checkup& checkup, Results& results);

// "GPU 0", "GPU 0 -> 1", or nothing.
std::string describe_gpus(const Probe& probe);
std::string to_string(Probe::Status status);

// These take results that `add_checkup` has filled.
std::string format_checkup(const Checkup& checkup, const Results& results);
std::string format_checkup_json(const Checkup& checkup, const Results& results);

// `N passed, N failed`, counting checks. A warning passes.
std::string format_checkup_summary(const Checkup& checkup);

}  // namespace dpcheck
