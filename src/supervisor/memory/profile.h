// Where a scenario's memory goes, on one GPU and on several.
#pragma once

#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

struct MemoryProfile {
  Trial trial;
  bool measured = false;
  std::vector<DeviceMemory> devices;  // their parts add up to no more than their peaks
  int64_t peak = 0;
  int worst_batch = 0;
  std::string worst_size;
  int64_t capacity = 0;  // 0: no limit
  bool fits = true;
  std::optional<int> most_rows;
  std::string neighbours;
};

int64_t activation_bytes(const DeviceMemory& device);

// Throws CannotCheck if the trial fails for any reason but memory.
MemoryProfile profile_memory(TrialRunner& runner, Trial trial);

}  // namespace dpcheck
