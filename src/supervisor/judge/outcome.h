// The result of holding a trial against its reference.
#pragma once

#include "supervisor/judge/tolerance.h"
#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

struct JudgedTensor {
  TensorError error;
  Bound bound;

  bool differs() const;
};

// Ranks that end a step unlike each other.
struct Desync {
  int step = 0;
  int rank = 0;
  std::vector<std::string> what;
};

struct Outcome {
  TrialRun run;
  std::vector<JudgedTensor> tensors;      // everything compared, in order of step and then of cause
  std::vector<JudgedTensor> differences;  // those that count against the trial
  std::optional<Desync> desync;
  std::optional<int> duplicate_rows;  // the first step in which the ranks were given the same rows
  bool bypassed = false;              // no step called DataParallel
  bool uncut = false;                 // every call gave every replica the whole batch
  bool lost_autocast = false;         // see Observation
  bool coarse_kernels = false;  // it rounds more coarsely than the runs that gave the noise, and is otherwise right
  bool reference_failed = false;

  bool agrees() const;
  bool raises() const { return run.failure.has_value(); }

  // The first step in which anything is wrong.
  int step() const;

  // Whether a repair has removed what was wrong in `before`, although something else may show now.
  bool moved_on_from(const Outcome& before) const;
};

// The rows of each replica in the step's first call, or of each rank. Empty if the step did not get that far.
std::vector<int64_t> shard_rows(const TrialRun& run, int step);

// "the gradient of `head.weight`"
std::string describe_tensor(const TensorError& error);
// The same, and how it differs.
std::string describe_difference(const JudgedTensor& judged);

}  // namespace dpcheck
