#include "engine/intercept/draw_counter.h"

#include "protocol/request.h"

namespace dpcheck {
namespace {

constexpr int64_t kMostIdleDraws = 20'000;
constexpr std::chrono::seconds kLongestRedrawing{5};

}  // namespace

void DrawCounter::count(UserCode& code) {
  drew_ = true;
  const auto now = std::chrono::steady_clock::now();
  {
    const std::scoped_lock lock(mutex_);
    if (count_++ == 0) first_ = now;
    if (!loop_ && (count_ < kMostIdleDraws || now - first_ < kLongestRedrawing)) return;
  }
  const Location where = code.here()();  // this may wait for Python's lock, so not under ours
  const std::scoped_lock lock(mutex_);
  loop_ = loop_.value_or(where);
  throw std::runtime_error("this loop cannot end while draws are constant");
}

void DrawCounter::require_no_loop() const {
  if (!loop_) return;
  throw CannotCheck(
      "the loop around " + loop_->file + ":" + std::to_string(loop_->line) +
      " draws again and again. Draws are made constant, so that they do not depend on the split, and a "
      "loop that waits for another value never ends: draw without replacement, or draw in the data loader");
}

}  // namespace dpcheck
