// Note [Predicting memory]
// `dpcheck memory` runs a script with shapes only, and keeps the history of its allocations. While it does, kernels
// also take the workspace that a card's would. The supervisor replays the history through a model of the caching
// allocator.
#pragma once

#include "protocol/allocation.h"

namespace dpcheck::virtual_gpu {

/// `origin` names the code at work, and may take Python's lock.
void start_history(int (*origin)());
bool keeps_history();

/// Fills in the stream and the origin.
void record(MemoryEvent event);

/// Moves the events so far to a file, and returns how many there were.
int64_t write_history(int descriptor);

}  // namespace dpcheck::virtual_gpu
