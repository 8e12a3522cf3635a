#pragma once

#include <chrono>

#include "supervisor/workers/link.h"

namespace dpcheck {

// A cut cable closes no connection. So rank 0 and each other rank tell each other every second that they are there,
// and the link throws CannotCheck from the first long silence on.
std::unique_ptr<Link> with_heartbeat(std::unique_ptr<Link> link, std::chrono::duration<double> longest_silence);

}  // namespace dpcheck
