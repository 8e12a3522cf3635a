// The ladder: the same weights and batches on rungs that differ in one thing each, from the CPU to N GPUs.
#pragma once

#include "supervisor/check/large_batches.h"

namespace dpcheck {

class Ladder {
 public:
  Ladder(const CheckContext& check, RungLog& log) : check_(check), log_(log) {}

  void climb(StrategyKind strategy, const std::vector<GpuSetup>& setups);

  // On several GPUs.
  const std::vector<PassedTrial>& passed_trials() const { return parallel_.passed(); }

 private:
  const CheckContext& check_;
  RungLog& log_;
  std::optional<BatchSample> sample_;
  ReferenceRung reference_{check_, log_};
  OneGpuRung one_gpu_{check_, log_};
  ParallelRung parallel_{check_, log_, reference_, sample_};
  LargeBatches large_{check_, log_, reference_, one_gpu_, parallel_};
};

}  // namespace dpcheck
