// How long a process has computed, which tells a slow one from one that waits.
#pragma once

#include <sys/types.h>

#include <optional>

namespace dpcheck {

// Of all its threads. Empty if there is no such process.
std::optional<double> cpu_seconds_of(pid_t process);

// With that of its living descendants.
double cpu_seconds_of_tree(pid_t process);

}  // namespace dpcheck
