// How probes end, and the words that they share.
#pragma once

#include "protocol/hardware.h"

namespace dpcheck {

Probe ended(Probe probe, Probe::Status status, std::string detail);

// Each fails `probe` with its code and that code's advice.
Probe blame_device(Probe probe, std::string detail);
Probe blame_link(Probe probe, std::string detail);
Probe blame_host(Probe probe, std::string detail);
Probe blame_stack(Probe probe, std::string detail, std::string fix);

// "64.0 MiB"
std::string binary_size(int64_t bytes);

}  // namespace dpcheck
