// The forward pass of a sharded script's failing update, operator by operator, against one GPU's.
#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

// One tensor, as all ranks have it.
struct SpreadValue {
  enum class State {
    right,    // each rank has a copy or a piece of it
    partial,  // the ranks' tensors add up to it
    wrong,
  };
  State state = State::wrong;
  int copies = 1;              // how many ranks have each element
  std::vector<int64_t> own;    // the shape on a rank
  std::vector<int64_t> whole;  // on one GPU
  bool is_activation = false;
};

struct SpreadOperator {
  std::string signature;
  Location where;
  std::vector<SpreadValue> arguments;
  std::vector<SpreadValue> results;

  std::string name() const { return signature.substr(0, signature.find('/')); }
  bool gives(SpreadValue::State state) const;
  bool takes(SpreadValue::State state) const;
};

struct ForwardTrace {
  Outcome outcome;
  std::vector<SpreadOperator> operators;  // that one GPU runs too

  int count_wrong() const;
  const SpreadOperator* first_wrong() const;
};

// Runs `trial` up to the update in which `given` fails.
ForwardTrace trace_forward(const FailedTrial& given, Trial trial);

const LayoutEntry& layout_of(const FailedTrial& given);
const std::vector<RankJournal>& first_run_of(const FailedTrial& given);

extern const Code kWrongShardLayout;

}  // namespace dpcheck
