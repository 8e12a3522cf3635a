// What a record holds in place of a tensor that was compared as it was made.
#pragma once

#include <optional>

#include "engine/tensors/record.h"
#include "engine/tensors/statistics.h"

namespace dpcheck {

struct Summary {
  ErrorStatistics statistics;
  at::ScalarType dtype = at::kFloat;
};

// An entry for the record. `candidate` goes in pieces, and may be on a GPU. `reference` is on the CPU.
NamedTensors::value_type summarise(const std::string& name, const at::Tensor& reference, const at::Tensor& candidate);

// Empty for an ordinary entry. Otherwise `name` becomes that of the tensor.
std::optional<Summary> read_summary(std::string& name, const at::Tensor& entry);

// The statistics of two parts together.
ErrorStatistics joined(const ErrorStatistics& first, const ErrorStatistics& second);

}  // namespace dpcheck
