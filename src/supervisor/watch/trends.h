// What the ranks' samples show while the job runs.
#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/watch/ranks.h"

namespace dpcheck {

struct Drift {
  int alike_at = 0;  // the update
  int differs_at = 0;
  int rank = -1;  // that differs from most, if that can be told
  Location where;
};
std::optional<Drift> find_drift(const std::vector<const WatchedRank*>& ranks);
// The updates at which two ranks or more could be compared, and agreed.
int count_alike(const std::vector<const WatchedRank*>& ranks);
std::string describe_drift(const Drift& drift);

// If memory will run out as it grows. With `has_run_out`, if it has grown at all. A `capacity` of 0 is the card's.
std::optional<Finding> find_filling(const WatchedRank& rank, int64_t capacity, bool has_run_out = false);

// A sentence on a rank that is nearly always the last, or nothing.
std::string find_straggler(const std::vector<const WatchedRank*>& ranks);

}  // namespace dpcheck
