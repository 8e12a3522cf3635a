#pragma once

#include <ATen/core/Tensor.h>

#include "protocol/observation.h"

namespace dpcheck {

// Floating-point values count as equal where they are in float32.
void count_values(const at::Tensor& tensor, ValueCounts& counts);

}  // namespace dpcheck
