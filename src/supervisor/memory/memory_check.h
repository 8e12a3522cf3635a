// `dpcheck memory`: a scenario's profiles, and what is wrong with them.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/input/options.h"
#include "supervisor/memory/profile.h"

namespace dpcheck {

struct MemoryResult {
  Results results;  // one scenario, whose findings are `out-of-memory` and `memory-growth`
  std::vector<MemoryProfile> profiles;
};

// Throws BadScenario and CannotCheck.
void check_memory(const ScenarioFile& file, const Options& options, Cluster& cluster, MemoryResult& result);

}  // namespace dpcheck
