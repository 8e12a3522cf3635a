// The Link for launchers that only start processes: a TCP connection from each rank to rank 0.
#pragma once

#include <functional>

#include "supervisor/workers/link.h"

namespace dpcheck {

// Rank 0 publishes its address and a secret where only this job's ranks can read them. The others give nothing, and
// get that.
using Rendezvous = std::function<std::string(const std::string& notice)>;

// Throws CannotCheck if not all ranks arrive.
std::unique_ptr<Link> join_sockets(const Launcher& launcher, const Rendezvous& rendezvous);

}  // namespace dpcheck
