// Which steps of two runs of a script can be compared. The script may make other rows on one GPU than on several.
#pragma once

#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

// How many steps, from the first, gave their models the same values in both runs, padding aside.
int matching_steps(const TrialRun& reference, const TrialRun& run);

// Whether the ranks' models get the same inputs as each other, so that inputs cannot tell which rows each trains on.
bool ranks_share_inputs(const TrialRun& run);

// Drops the errors of other steps, and of tensors that only one run has.
void keep_comparable(std::vector<TensorError>& errors, const TrialRun& reference, const TrialRun& run,
                     const Trial& trial);

}  // namespace dpcheck
