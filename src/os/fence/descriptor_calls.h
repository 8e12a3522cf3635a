// Calls on an open file that must reach the other layer of the view than the descriptor does.
#pragma once

#include "os/fence/file_calls.h"
#include "os/fence/file_view.h"
#include "os/fence/tracee.h"

namespace dpcheck {

// A file that was opened for reading is still the original, so a change of its attributes is made on a copy.
void change_open_file(Tracee& tracee, const FileView& view, const FileCall& call);

// A file that was opened for writing is a copy, so other programs' locks on the original are looked for.
void lock_open_file(Tracee& tracee, const FileView& view);

}  // namespace dpcheck
