// The ladder: the same weights and batches on rungs that differ in one thing each, from the CPU to N GPUs.
#pragma once

#include "supervisor/check/large_batches.h"

namespace dpcheck {

class Ladder {
 public:
  // With `whole_batches`, only a real GPU spares the CPU any rows.
  Ladder(const CheckContext& check, RungLog& log, bool whole_batches)
      : check_(check), log_(log), whole_batches_(whole_batches) {}

  void climb(StrategyKind strategy, const std::vector<GpuSetup>& setups);

  // Whether the result so far may come from cutting the batches down, and not from the model.
  bool sample_misleads() const;

  // On several GPUs.
  const std::vector<PassedTrial>& passed_trials() const { return parallel_.passed(); }

 private:
  void size_work(const Trial& base, const std::vector<GpuSetup>& setups);

  const CheckContext& check_;
  RungLog& log_;
  bool whole_batches_;
  std::optional<int64_t> weights_;
  std::optional<BatchSample> sample_;
  ReferenceRung reference_{check_, log_};
  OneGpuRung one_gpu_{check_, log_};
  ParallelRung parallel_{check_, log_, reference_, sample_};
  LargeBatches large_{check_, log_, reference_, one_gpu_, parallel_};
};

}  // namespace dpcheck
