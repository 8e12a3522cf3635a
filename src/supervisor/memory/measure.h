// How much memory a trial takes, and how many rows would fit.
#pragma once

#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

// The same without records. Virtual GPUs then work from shapes alone.
Trial for_measuring(Trial trial);
// For measuring on these devices, without --gpu-memory.
Trial without_limit(Trial trial, Devices devices);

// Runs a trial that is made for measuring. If the model cannot do with zeros for its large tensors, such as one that
// reads its lengths off them, the trial is changed to compute them.
TrialRun measure(TrialRunner& runner, Trial& trial);

// Of the fullest GPU in one step, or in any.
int64_t peak_bytes(const TrialRun& run, std::optional<int> step = std::nullopt);

// Of each GPU, in its fullest step.
std::vector<DeviceMemory> device_peaks(const TrialRun& run);

// The most rows like those of `batch` with which `trial` runs, within `capacity` bytes: 0 if not even one for each
// rank does, and nothing if the batch has no rows to count or fails for another reason.
std::optional<int> most_rows(TrialRunner& runner, Trial trial, const BatchRecipe& batch, int64_t capacity);

// "8 rows of length 900"
std::string describe_batch(const BatchRecipe& batch, const Description& description);

// What other processes hold of the card, or nothing.
std::string describe_neighbours(const TrialRun& run, int own_processes);

}  // namespace dpcheck
