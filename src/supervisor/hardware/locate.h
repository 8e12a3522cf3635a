// Experiments that place an error in the machine.
#pragma once

#include "supervisor/hardware/tally.h"
#include "supervisor/hardware/vote.h"
#include "supervisor/judge/judge.h"

namespace dpcheck {

// How `odd` lies further from `usual`, a run of the same trial, than rounding explains. Empty if it does not.
std::string describe_departure(Judge& judge, const Trial& trial, const TrialRun& usual, const TrialRun& odd);

// Repeats `trial`'s work on each of its GPUs alone and on pairs under `strategies`, until the counts convict a part
// or clear the machine, or the time is up.
std::vector<Tally> count_errors(Judge& judge, Votes& votes, const Trial& trial,
                                const std::set<StrategyKind>& strategies, double seconds);

// A GPU of `trial`'s that always gets the whole batch wrong, while another gets it right.
std::optional<Finding> find_stuck_card(Judge& judge, const Trial& trial);

}  // namespace dpcheck
