// The worker's half of `dpcheck doctor`.
#pragma once

#include "protocol/hardware.h"

namespace dpcheck {

// A request for a device or a link that names no GPU asks for nothing, so that idle workers can be part of a pool.
std::vector<HardwareTest> examine(Examine request);

}  // namespace dpcheck
