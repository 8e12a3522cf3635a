// How much memory a trial takes, and how many rows would fit.
#pragma once

#include <functional>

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

// What a size was seen to need: no bytes if it has run out of memory, and nothing if it fails for another reason.
using Need = std::optional<std::optional<int64_t>>;
struct SizeSearch {
  int64_t first = 1;
  int64_t most = 0;
  int64_t capacity = 0;
  int tries = 24;
  double precision = 0;  // the share of the answer by which it may fall short
};
// The largest size that was seen to fit, or 0.
std::optional<int64_t> largest_size(const SizeSearch& search, const std::function<Need(int64_t)>& need_of);

// The most rows like those of `batch` with which `trial` runs, within `capacity` bytes: 0 if not even one for each
// rank does, and nothing if the batch has no rows to count or fails for another reason.
std::optional<int> most_rows(TrialRunner& runner, Trial trial, const BatchRecipe& batch, int64_t capacity);

// "8 rows of length 900"
std::string describe_batch(const BatchRecipe& batch, const Description& description);

// What other processes hold of the card, or nothing.
std::string describe_neighbours(const TrialRun& run, int own_processes);

}  // namespace dpcheck
