// Where the threads of a worker that does not answer are.
#pragma once

#include <sys/types.h>

#include <string>

#include "os/descriptor.h"

namespace dpcheck {

// Has the worker print its stacks into `log`, and returns the end of what it had printed before, then Python's frames,
// then C++'s. Each stack has its innermost frame first.
std::string take_stacks(pid_t worker, bool is_python, const Descriptor& log, size_t log_tail);

// Whether such stacks show a rank that waits in a collective or the roll call.
bool waits_for_ranks(const std::string& stacks);

}  // namespace dpcheck
