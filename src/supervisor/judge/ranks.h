// What the ranks' digests show, without any tolerance.
#pragma once

#include "supervisor/judge/outcome.h"

namespace dpcheck {

std::optional<Desync> find_desync(const TrialRun& run);

// The first step in which the ranks were given the same rows.
std::optional<int> find_duplicate_rows(const TrialRun& run, const TrialRun& whole);

}  // namespace dpcheck
