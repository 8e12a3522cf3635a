// What one diagnosis, or another part of the supervisor, uses of another diagnosis.
#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

extern const Code kSmallShard;
extern const Code kIndexOutOfShard;
extern const Code kWrongGatherAxis;
extern const Code kLossWeighting;
extern const Code kDuplicateData;
extern const Code kRanksOutOfSync;
extern const Code kRowsInteract;
extern const Code kTensorOnOtherGpu;
extern const Code kBufferBroadcast;
extern const Code kCollectiveMismatch;
extern const Code kHang;
extern const Code kCrash;
extern const Code kUnexplained;
extern const Code kFailsOnCpu;

std::optional<Diagnosis> small_shard(const FailedTrial& given);
// Whether other weights for the shards' loss terms would give the reference's gradient.
bool is_only_weighting(const FailedTrial& given);
// Why a script's ranks did not meet.
Diagnosis explain_parting(const FailedTrial& given);
Diagnosis unexplained(const FailedTrial& given);

// The line at which a script's loss gets this factor, which it does not get on one GPU.
std::optional<Location> line_that_scales(const FailedTrial& given, double factor);

// Whether some line divides it by a rank's number of rows or more, as its batch size would.
bool divides_by_batch_size(const FailedTrial& given);

// Transformers' Trainer undoes the ranks' mean for a model that it takes to divide by the count of all ranks.
std::optional<Diagnosis> blame_trainer(const FailedTrial& given, Finding finding);

}  // namespace dpcheck
