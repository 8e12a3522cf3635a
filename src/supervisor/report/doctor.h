// The doctor's checks as results, for people and for programs.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/hardware/doctor.h"

namespace dpcheck {

// The first failed check of each cause and place, with the others that show the same. In the order of the findings.
std::vector<std::vector<Check>> group_failures(const DoctorReport& report);

// Adds one scenario, named "doctor", so that every report and the exit status treat the machine like a model.
void add_doctor_report(const DoctorReport& report, Results& results);

// "GPU 0", "GPU 0 -> 1", or nothing.
std::string describe_gpus(const HardwareTest& test);
std::string to_string(HardwareTest::Status status);

// These take results that `add_doctor_report` has filled.
std::string format_doctor_report(const DoctorReport& report, const Results& results);
std::string format_doctor_json(const DoctorReport& report, const Results& results);

// `N passed, N failed`, counting checks. A warning passes.
std::string format_doctor_summary(const DoctorReport& report);

}  // namespace dpcheck
