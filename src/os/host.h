// The cores, memory and ports of this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "os/descriptor.h"

namespace dpcheck {

// What this process may use, within a container's or a job's limits too.
int usable_cores();
int64_t usable_memory(const std::filesystem::path& root = "/");

// A socket that is bound to a free port, and that port. Throws CannotCheck.
std::pair<Descriptor, int> bind_free_port(bool loopback);

}  // namespace dpcheck
