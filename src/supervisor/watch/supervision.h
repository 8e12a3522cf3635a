// Follows a job while it runs, and says at once what it sees.
#pragma once

#include "supervisor/watch/causes.h"
#include "supervisor/watch/hangs.h"

namespace dpcheck {

struct Announcer {
  std::function<void(const std::string&)> say;
  std::function<void(const Finding&)> show;
};

class Supervision {
 public:
  Supervision(const std::filesystem::path& folder, int64_t capacity, std::optional<double> timeout, Announcer announcer)
      : ranks(folder), capacity_(capacity), timeout_(timeout), announcer_(std::move(announcer)) {}

  // About once a second. Returns whether the job is to be ended. Throws CannotCheck.
  bool look();
  // Otherwise a launcher's tasks are jobs of their own.
  bool has_one_group() const;

  WatchedRanks ranks;
  std::optional<Finding> hang;  // that still lasts
  std::optional<Finding> filling;
  std::optional<Cause> corruption;
  std::vector<std::string> notes;

 private:
  bool look_for_hang(const JobRanks& all);

  int64_t capacity_;
  std::optional<double> timeout_;
  Announcer announcer_;
  Standstill standstill_;
  bool has_straggler_ = false;
  bool has_bad_loss_ = false;
};

}  // namespace dpcheck
