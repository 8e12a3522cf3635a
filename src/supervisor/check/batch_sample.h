// Note [Large batches]
// A batch that fills a GPU would keep the CPU's reference busy for minutes. With a real GPU at hand, the CPU is
// compared with it on a sample of the batch, and that GPU then gives the float64 reference for the whole.
#pragma once

#include "supervisor/check/reference_rung.h"

namespace dpcheck {

struct BatchSample {
  std::vector<BatchRecipe> batches;
  Devices gpu = Devices::shared;  // that gives the reference for the whole
  int64_t step_bytes = 0;         // about what a step of the whole records
};

// Empty if the CPU can take the whole batches, or has to.
std::optional<BatchSample> find_sample(const CheckContext& check, ReferenceRung& reference, Trial base,
                                       const std::vector<GpuSetup>& setups);

// Two rows of the largest batch for each GPU, tried on `gpu`. Empty if cutting corrupts the batch.
std::vector<BatchRecipe> few_rows(const CheckContext& check, Trial trial, int gpus, Devices gpu);

}  // namespace dpcheck
