#pragma once

#include "os/fence/layout.h"

namespace dpcheck {

// From now on, the kernel itself refuses this process and its children a write to any original that is not open.
// Does nothing before Linux 5.19, where Landlock would refuse to move a file between folders at all.
void refuse_other_writes(const FenceLayout& layout);

}  // namespace dpcheck
