// The codes for faults of the machine.
#pragma once

#include "protocol/hardware.h"
#include "supervisor/diagnose/finding.h"
#include "supervisor/input/codes.h"

namespace dpcheck {

extern const Code kFaultyDevice;
extern const Code kFaultyLink;
extern const Code kFaultyHostMemory;

// The first test that has failed.
std::optional<Finding> first_fault(const std::vector<HardwareTest>& tests);

// Empty for Fault::none.
std::string code_of(HardwareTest::Fault fault);

}  // namespace dpcheck
