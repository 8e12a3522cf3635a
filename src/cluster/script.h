// A user's script, run as `python` or torchrun would run it, on the chosen GPUs.
#pragma once

#include <string>
#include <vector>

#include "trial/trial.h"

namespace dpcheck {

struct Script {
  std::vector<std::string> arguments;  // of python
  Devices devices = Devices::virtual_gpu;
  int gpus = 2;
  int gpus_present = 0;
  int processes = 0;  // 0: one, which is no rank
  int64_t gpu_memory = 0;
};

// Returns the exit status of the first process that fails, or 0, and leaves no descendant behind.
// Throws CannotCheck if the script failed for something that virtual GPUs lack.
int run_script(const Script& script);

}  // namespace dpcheck
