// Tells a job that hangs from one in which some rank works alone for long.
#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/watch/ranks.h"

namespace dpcheck {

// Ranks whose collectives differ, or one that has ended while another waits for it.
std::optional<Finding> find_parting(const std::vector<const WatchedRank*>& ranks);

class Standstill {
 public:
  // For how many seconds before `now` no rank has made progress or worked.
  double look(const std::vector<const WatchedRank*>& ranks, double now);
  // The same for progress alone.
  double without_progress(double now) const { return now - progressed_; }

 private:
  struct Seen {
    PulseEntry pulse;
    double at = 0;
  };
  bool works(const WatchedRank& rank, double now);

  std::map<int, Seen> seen_;
  int64_t progress_ = -1;
  double progressed_ = 0;
  double worked_ = 0;
};

Finding describe_hang(const std::vector<const WatchedRank*>& ranks, double seconds);

}  // namespace dpcheck
