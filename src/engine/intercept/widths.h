// Widths that a model takes from its longest row: noted on the whole batch, then forced on each shard.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "engine/intercept/event_log.h"
#include "engine/intercept/interceptor.h"

namespace dpcheck {

class Widths {
 public:
  enum class Mode { watch, note, force };

  explicit Widths(UserCode& code) : code_(code) {}

  // Starts a call. Noting forgets the widths of the call before.
  void begin(Mode mode);
  void around(OpCall& call);

  // The distinct widths of unpacked sequences since this was last asked.
  std::vector<int64_t> take_padded_widths();
  // The first place, since begin(), where a shard was narrower than the whole batch.
  Location first_narrow() const { return narrow_ ? narrow_() : Location(); }

 private:
  int64_t whole_width(const std::string& operation, int64_t own);

  UserCode& code_;
  std::mutex mutex_;
  Mode mode_ = Mode::watch;
  std::map<std::string, std::vector<int64_t>> whole_;
  std::map<std::pair<std::string, int>, size_t> next_;  // by operator and replica
  std::set<int64_t> padded_;
  LazyLocation narrow_;
};

}  // namespace dpcheck
