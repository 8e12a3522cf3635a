// How tests end, and the words that they share.
#pragma once

#include "protocol/hardware.h"

namespace dpcheck {

HardwareTest ended(HardwareTest test, HardwareTest::Status status, std::string detail);

// Each fails `test` with its code and that code's advice.
HardwareTest blame_device(HardwareTest test, std::string detail);
HardwareTest blame_link(HardwareTest test, std::string detail);
HardwareTest blame_host(HardwareTest test, std::string detail);
HardwareTest blame_stack(HardwareTest test, std::string detail, std::string fix);

// "64.0 MiB"
std::string binary_size(int64_t bytes);

}  // namespace dpcheck
