// The codes for faults of the machine.
#pragma once

#include "protocol/hardware.h"
#include "supervisor/input/codes.h"

namespace dpcheck {

extern const Code kFaultyDevice;
extern const Code kFaultyLink;
extern const Code kFaultyHostMemory;

// Empty for Fault::none.
std::string code_of(HardwareTest::Fault fault);

}  // namespace dpcheck
