// Note [Votes]
// A rare error may land in any run: a reference, a sample of noise, an experiment. So under --soak every trial runs
// until two of its runs are alike, and one of those two stands. The vote only chooses. Whether a run that lost it was
// wrong, or merely rounded in another order, is for the Judge to say.
#pragma once

#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

// A run unlike another of the same trial.
struct Outlier {
  Trial trial;
  TrialRun usual;
  TrialRun odd;
  double distance = 0;
};

class Votes {
 public:
  // While it lives, TrialRunner::run() goes through it.
  explicit Votes(TrialRunner& runner);
  Votes(const Votes&) = delete;
  Votes& operator=(const Votes&) = delete;
  ~Votes() { runner_.run_instead = nullptr; }

  TrialRun run(const Trial& trial, const std::vector<int>& cards = {});

  // Damaged data can make a worker refuse a trial. That is a failed run here, if the next one is not refused.
  TrialRun attempt(const Trial& trial, const std::vector<int>& cards = {});

  // The runs that have lost since the last call, if only the few that lay farthest off.
  std::vector<Outlier> take_outliers() { return std::exchange(outliers_, {}); }

 private:
  double distance(const Trial& trial, const TrialRun& one, const TrialRun& other);
  void note(Outlier outlier);

  TrialRunner& runner_;
  std::vector<Outlier> outliers_;
};

// A crash, a hang or a lack of memory, which needs no second opinion.
bool is_lost(const TrialRun& run);

// The usual case, which needs no worker to compare them.
bool have_same_records(const TrialRun& one, const TrialRun& other);

// Whether both fail in the same step or neither does, and their ranks differ in the same tensors, if in any.
bool end_alike(const TrialRun& one, const TrialRun& other);

}  // namespace dpcheck
