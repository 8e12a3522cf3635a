#pragma once

#include "supervisor/hardware/doctor.h"

namespace dpcheck {

// Holds the facts of each rank's stack against those of the first rank that has them.
Check compare_versions(const Cluster& cluster, const std::map<int, std::vector<HardwareTest>>& stacks);

}  // namespace dpcheck
