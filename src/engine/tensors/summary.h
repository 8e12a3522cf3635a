// The error statistics that a record stores in place of a tensor that was compared during the run.
#pragma once

#include <optional>

#include "engine/tensors/record.h"
#include "engine/tensors/statistics.h"

namespace dpcheck {

struct Summary {
  ErrorStatistics statistics;
  at::ScalarType dtype = at::kFloat;
};

// Compares two tensors, and returns the result as a record's entry. `reference` is on the CPU. `candidate` must satisfy
// goes_in_pieces(), and may be on a GPU.
NamedTensors::value_type summarise(const std::string& name, const at::Tensor& reference, const at::Tensor& candidate);

// Empty if the entry is an ordinary tensor. Otherwise `name` is changed to the compared tensor's name.
std::optional<Summary> read_summary(std::string& name, const at::Tensor& entry);

// The statistics of two parts together.
ErrorStatistics joined(const ErrorStatistics& first, const ErrorStatistics& second);

}  // namespace dpcheck
