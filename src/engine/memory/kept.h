// The size of what a C++ model keeps from step to step.
#pragma once

#include "dpcheck/value.h"

namespace dpcheck {

int64_t count_bytes(const Value& kept);

// Of autograd's graph behind its tensors.
int64_t count_nodes(const Value& kept);

}  // namespace dpcheck
