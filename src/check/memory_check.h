// `dpcheck memory`: a scenario's profiles, and what is wrong with them.
#pragma once

#include "check/result.h"
#include "memory/profile.h"
#include "scenario/options.h"

namespace dpcheck {

struct MemoryResult {
  Results results;  // one scenario, whose findings are `out-of-memory` and `memory-growth`
  std::vector<MemoryProfile> profiles;
};

// Throws BadScenario and CannotCheck.
void check_memory(const ScenarioFile& file, const Options& options, Cluster& cluster, MemoryResult& result);

}  // namespace dpcheck
