// Batches made from the rows of the user's own.
#pragma once

#include <climits>

#include "protocol/source.h"
#include "protocol/trial.h"

namespace dpcheck {

// Null for a batch that was not summarised.
const BatchSummary* summary_of(int index, const Description& description);

// Empty where the batch cannot be cut.
std::vector<int> rows_of(const BatchRecipe& recipe, const Description& description);

// The padded length of the recipe's batch; 0 if it has none.
int length_of(const BatchRecipe& recipe, const Description& description);

// `count` rows in the same order, each of `rows` about equally often.
std::vector<int> repeat_evenly(const std::vector<int>& rows, int count);

// Whether DataParallel leaves some GPU with one of these rows, or none.
bool has_small_shard(int rows, int gpus);

// What an epoch brings sooner or later: a shard with no long row or no target, a one-row shard, fewer rows than GPUs.
// Ranks keep equal numbers of rows, as samplers see to, and `most_rows` at most between them.
std::vector<BatchRecipe> hard_splits(const BatchSummary& batch, StrategyKind strategy, int gpus,
                                     int most_rows = INT_MAX);

// `count` of the batch's rows, repeated if need be, in its own order and with the row that gives it its width.
std::vector<int> some_rows(const BatchSummary& batch, int count);

}  // namespace dpcheck
