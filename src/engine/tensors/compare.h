// Compares the tensors that a run recorded with those of the reference run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/tensors/record.h"
#include "protocol/request.h"

namespace dpcheck {

// The name under which a run records a tensor. `call` counts the wrapper's calls within the step.
std::string record_name(int step, TensorRole role, const std::string& name, int call = 0);

struct RecordName {
  int step = 0;
  TensorRole role = TensorRole::output;
  int call = 0;
  std::string name;
};

// Empty if `key` did not come from record_name().
std::optional<RecordName> parse_record_name(const std::string& key);

std::string term_name(int step, int shard, int ordinal);

// With several ranks, the loss is the mean of theirs, and gradients and buffers are rank 0's.
std::vector<TensorError> compare_records(const std::vector<NamedTensors>& records, const Compare& how);

// A few thousand entries of the gradients, the same ones in every run. Undefined gradients count as zero.
at::Tensor gradient_sample(const NamedTensors& parameters, const std::vector<at::Tensor>& gradients);
std::string gradient_sample_name(int step);

// Least squares: the reference's and the candidate's gradient, each as a weighted sum of the recorded terms.
TermFit fit_terms(const NamedTensors& reference, const NamedTensors& candidate, const std::vector<NamedTensors>& terms,
                  int step);

}  // namespace dpcheck
