// Which of a script's later updates are compared: those where it begins to do something new.
#pragma once

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

struct LateUpdates {
  Trial trial;                    // with the first round, and those of `phases`
  std::vector<PhaseNote> phases;  // in their order
  int left_out = 0;

  // The phase that a step of the trial belongs to, or null.
  const PhaseNote* phase_at(int step) const;
  // With the round before that phase in the place of all.
  Trial just_before(const PhaseNote& phase, const RankNotes& notes) const;
};

// `early` has the updates that were compared already.
LateUpdates choose_late_updates(const Loop& loop, const Trial& early, bool thorough);

}  // namespace dpcheck
