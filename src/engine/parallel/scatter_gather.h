// Scatter and gather by the rules of torch.nn.DataParallel, faults included.
#pragma once

#include <vector>

#include "dpcheck/value.h"

namespace dpcheck {

// Tensors are cut as `chunk` cuts them, so there may be fewer shards than devices. Containers are walked,
// and everything else is copied whole.
std::vector<Value> scatter(const Value& value, const std::vector<c10::Device>& devices, int64_t axis);

// Tensors are joined along `axis`, scalars into a vector. Containers are walked, and anything else is an error.
Value gather(const std::vector<Value>& outputs, c10::Device device, int64_t axis);

// The sizes that `chunk` gives.
std::vector<int64_t> chunk_sizes(int64_t rows, int64_t parts);

// Item `index` of each value.
std::vector<Value> column(const std::vector<Value>& values, size_t index);

}  // namespace dpcheck
