// The rung of several GPUs under one strategy.
#pragma once

#include "supervisor/check/batch_sample.h"
#include "supervisor/hardware/soak.h"

namespace dpcheck {

class ParallelRung {
 public:
  ParallelRung(const CheckContext& check, RungLog& log, const ReferenceRung& reference,
               const std::optional<BatchSample>& sample)
      : check_(check), log_(log), reference_(reference), sample_(sample) {}

  // Returns whether it met a fault.
  bool check(const Trial& base, GpuSetup setup);

  const std::vector<PassedTrial>& passed() const { return passed_; }

 private:
  std::string deal_rows(Trial& trial);
  std::string check_shares(Trial trial, RunResult& run);
  bool check_own_precision(const Trial& own, Against against, RunResult& run);
  std::optional<Investigation> check_precisions(Trial trial, Against against, RunResult& run);

  const CheckContext& check_;
  RungLog& log_;
  const ReferenceRung& reference_;
  const std::optional<BatchSample>& sample_;
  std::vector<PassedTrial> passed_;
};

}  // namespace dpcheck
