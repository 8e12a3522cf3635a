// Starting a program inside the fence.
#pragma once

#include "os/fence/file_view.h"
#include "os/fence/tracee.h"

namespace dpcheck {

// For a thread in execve or execveat, whose path, at argument `path_index`, leads to `program`. It refuses a daemon's
// client. Returns whether it has dealt with the call.
bool start_program(Tracee& tracee, const FileView& view, const Place& program, int path_index);

}  // namespace dpcheck
