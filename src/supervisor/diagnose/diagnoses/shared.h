// What one diagnosis, or another part of the supervisor, uses of another diagnosis.
#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

extern const Code kSmallShard;
extern const Code kWrongGatherAxis;
extern const Code kLossWeighting;
extern const Code kHang;
extern const Code kCrash;
extern const Code kUnexplained;

std::optional<Diagnosis> small_shard(const FailedTrial& given);
Diagnosis unexplained(const FailedTrial& given);

}  // namespace dpcheck
