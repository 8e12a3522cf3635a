// Note [Roll call]
// Collectives that do not match abort Gloo and hang NCCL. So before each collective, at the end of each step and
// after an error, every rank says through the store what it is about to do, and goes on only if all say the same.
// A rank that will never arrive has said so too, and nobody waits for a timeout.
#pragma once

#include <mutex>
#include <string>

#include "engine/parallel/process_group.h"

namespace dpcheck {

class RollCall {
 public:
  enum class Answer { agreed, mismatch, other_failed };

  RollCall(StorePtr store, const RankPlacement& placement) : store_(std::move(store)), placement_(placement) {}

  // Tells the other ranks what this one will do next. After a disagreement, it returns that answer at once.
  Answer announce(const std::string& intent);
  void announce_failure() { announce(kFailed); }

  Answer answer() const { return answer_; }
  int world() const { return placement_.world; }

 private:
  static constexpr const char* kFailed = "failed";

  StorePtr store_;
  RankPlacement placement_;
  std::mutex mutex_;
  int round_ = 0;
  Answer answer_ = Answer::agreed;
};

}  // namespace dpcheck
