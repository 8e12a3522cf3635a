// What both halves need to know of the machine.
#pragma once

#include <utility>

#include "trial/descriptor.h"

namespace dpcheck {

// That this process may use.
int usable_cores();

// A socket that is bound to a free port, and that port. Throws CannotCheck.
std::pair<Descriptor, int> bind_free_port(bool loopback);

}  // namespace dpcheck
