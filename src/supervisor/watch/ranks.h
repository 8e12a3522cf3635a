// What the processes of a watched job have noted so far, in bounded memory.
#pragma once

#include <map>
#include <optional>

#include "supervisor/input/rank_journal.h"

namespace dpcheck {

#include "watch_types.inc"

struct WatchedRank : WatchJournal {
  PulseEntry pulse;
  int64_t layers_repeated = 0;
  std::map<int, int> differing_layers;  // by the GPU
  std::streamoff read_until = 0;

  const OutcomeEntry* outcome() const { return outcomes.empty() ? nullptr : &outcomes.front(); }
  bool has_raised() const { return outcome() != nullptr && !outcome()->message.empty(); }
  double raised_at() const { return raised.empty() ? pulse.time : raised[0].time; }
  bool waits() const;  // in a collective
};

class WatchedRanks {
 public:
  // The journals lie in `folder`, or in folders below it.
  explicit WatchedRanks(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Throws CannotCheck.
  void read();
  // Those that take part, by rank. Of a rank that a launcher has started again, the latest process.
  std::vector<const WatchedRank*> all() const;
  // The first to end with an exception, or null.
  const WatchedRank* first_to_raise() const;

 private:
  std::filesystem::path folder_;
  std::map<std::filesystem::path, WatchedRank> processes_;
};

// Makes a run's folder. Throws CannotCheck.
void prepare_watch(const std::filesystem::path& folder, const WatchSettings& settings);

// "rank 1 (GPU 1)"
std::string name_of(const WatchedRank& rank);
std::string describe_site(const Location& where);

using JobRanks = std::vector<const WatchedRank*>;

// The first to vanish without an outcome of its own, or null.
const WatchedRank* find_lost(const JobRanks& ranks);
int64_t count_repeated_layers(const JobRanks& ranks);

}  // namespace dpcheck
