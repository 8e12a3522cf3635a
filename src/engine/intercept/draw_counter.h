// Draws are constant during a step, so a loop that draws until it gets another value never ends.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "engine/intercept/user_code.h"

namespace dpcheck {

class DrawCounter {
 public:
  // Throws, to leave the loop, once many draws have come for a long time with no progress between them.
  void count(UserCode& code);
  void note_progress() { count_ = 0; }

  bool drew() const { return drew_; }

  std::atomic<bool> choices = false;  // see Observation::drew_choices

  // Throws CannotCheck if count() has thrown, whatever the user's code made of that.
  void require_no_loop() const;

 private:
  std::mutex mutex_;
  std::atomic<bool> drew_ = false;
  std::atomic<int64_t> count_ = 0;
  std::chrono::steady_clock::time_point first_;
  std::optional<Location> loop_;
};

}  // namespace dpcheck
