// Packed sequences, row by row.
#pragma once

#include <vector>

#include "dpcheck/value.h"

namespace dpcheck {

int64_t packed_rows(const Value& packed);

// Each row's steps, in the order of the batch before packing.
std::vector<at::Tensor> unpack_rows(const Value& packed);

// `rows` packed in the manner of `like`: sorted already, or with indices.
Value pack_rows(const std::vector<at::Tensor>& rows, const Value& like);

}  // namespace dpcheck
