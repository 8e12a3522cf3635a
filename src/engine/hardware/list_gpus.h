#pragma once

#include <vector>

#include "protocol/source.h"

namespace dpcheck {

// Tries the visible GPUs in turn, until `wanted` of them have worked. The others are not touched, and not listed.
std::vector<Gpu> list_gpus(int wanted);

}  // namespace dpcheck
