// Note [Large batches]
// A fault of the split shows on a few short rows as well as on many long ones, so a large model's batches are cut down
// to a sample. With a real GPU at hand, only the CPU gets that, and the GPU then gives the reference for the whole.
// What is large follows from the numbers of weights and positions, and never from a time, so all machines agree.
#pragma once

#include "supervisor/check/reference_rung.h"

namespace dpcheck {

struct BatchSample {
  std::vector<BatchRecipe> batches;
  Devices gpu = Devices::virtual_gpu;  // if real, it gives the reference for the whole
  int64_t step_bytes = 0;              // about what a step of the whole records
};

// Builds the model, and has the runner fold its gradients if it is large. Returns its number of weights.
int64_t weigh_model(const CheckContext& check, Trial base);

// Empty if the CPU can take the whole batches, or has to.
std::optional<BatchSample> find_sample(const CheckContext& check, ReferenceRung& reference, Trial base,
                                       const std::vector<GpuSetup>& setups, int64_t weights);

// Whether the rows of `part` have the outputs that they have in their whole batch. Cutting corrupts indices.
bool keeps_outputs(const CheckContext& check, Trial trial, const BatchRecipe& part);

// Two rows of the largest batch for each GPU, tried on `gpu`. Empty if cutting corrupts the batch.
std::vector<BatchRecipe> few_rows(const CheckContext& check, Trial trial, int gpus, Devices gpu);

}  // namespace dpcheck
