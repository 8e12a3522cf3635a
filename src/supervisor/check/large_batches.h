// The rungs from one GPU on, for batches that the CPU took only a sample of. See Note [Large batches].
#pragma once

#include "supervisor/check/one_gpu_rung.h"
#include "supervisor/check/parallel_rung.h"

namespace dpcheck {

class LargeBatches {
 public:
  LargeBatches(const CheckContext& check, RungLog& log, ReferenceRung& reference, OneGpuRung& one_gpu,
               ParallelRung& parallel)
      : check_(check), log_(log), reference_(reference), one_gpu_(one_gpu), parallel_(parallel) {}

  void check(Trial base, GpuSetup setup, const BatchSample& sample);

 private:
  bool check_against_gpu(const Trial& base, GpuSetup setup);

  const CheckContext& check_;
  RungLog& log_;
  ReferenceRung& reference_;
  OneGpuRung& one_gpu_;
  ParallelRung& parallel_;
};

}  // namespace dpcheck
