#pragma once

#include "engine/tensors/record.h"

namespace dpcheck {

// Moves each entry by one rounding step of float32, or of the weights or what they are autocast to, if that is coarser.
void nudge(const NamedTensors& parameters, int seed, at::ScalarType autocast);

}  // namespace dpcheck
