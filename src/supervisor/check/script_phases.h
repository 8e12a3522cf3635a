// Which of a script's later updates are compared: those where it begins to do something new.
#pragma once

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

struct LateUpdates {
  Trial trial;                     // with the first round, and those of `phases`
  std::vector<PhaseEntry> phases;  // in their order
  int left_out = 0;

  // The phase that a step of the trial belongs to, or null.
  const PhaseEntry* phase_at(int step) const;
  // The same trial, with the round just before `phase` as its only late updates.
  Trial just_before(const PhaseEntry& phase, const RankJournal& journal) const;
};

// `early` has the updates that were compared already.
LateUpdates choose_late_updates(const Loop& loop, const Trial& early, bool thorough);

}  // namespace dpcheck
