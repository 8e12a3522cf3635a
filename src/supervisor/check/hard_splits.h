// The last rung: batches made from the user's rows, which an epoch would bring sooner or later.
#pragma once

#include "supervisor/check/batch_sample.h"

namespace dpcheck {

// `sound` has agreed on several GPUs. A large model takes `steps` of the batches at a time.
void check_hard_splits(const CheckContext& check, RungLog& log, const Investigation& sound,
                       const std::optional<BatchSample>& sample, int64_t steps, RunResult& run);

}  // namespace dpcheck
