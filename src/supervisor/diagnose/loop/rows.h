// Which rows a script's ranks train on.
#pragma once

#include <set>

#include "supervisor/input/rank_journal.h"

namespace dpcheck {

// Of the rows that rank 0's first layer gets in each call, the share that rank 1's gets `lag` calls later.
double share_of_common_rows(const std::vector<RankJournal>& ranks, int lag);

// The first epoch over each dataset during which the script trains.
std::vector<EpochEntry> training_epochs(const RankJournal& journal);

// What its sampler gives in that epoch, if that is a list of indices.
const OrderEntry* order_of(const RankJournal& journal, int dataset, int number);

// Whether the model gets the rows that the loaders give, and not each rank's slice of them.
bool trains_on_whole_batches(const RankJournal& journal);

// Whether ranks 0 and 1 are known to have the same rows under the same indices.
bool have_same_dataset(const std::vector<RankJournal>& ranks, int dataset);

// The line that makes the loader, if the user has one, and else that of its loop.
Location loader_line(const EpochEntry& epoch);

}  // namespace dpcheck
