// A user's script, run as `python` or torchrun would run it, on the chosen GPUs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"
#include "supervisor/workers/fence.h"

namespace dpcheck {

struct Script {
  std::vector<std::string> command;
  Devices devices = Devices::virtual_gpu;
  int gpus = 2;
  int gpus_present = 0;
  int processes = 0;  // 0: one, which is no rank
  int64_t gpu_memory = 0;
  std::filesystem::path capture;  // where its processes note their models' calls; empty if they only run
  std::filesystem::path states;   // and where they show what they are doing
  std::optional<double> timeout;
};

struct ScriptEnding {
  int status = 0;  // of the first process that fails
  bool stalled = false;
};

// Leaves no descendant behind. Without a fence, the script changes files as it would by itself.
// Throws CannotCheck if the script was refused something, or failed for something that virtual GPUs lack.
ScriptEnding run_script(const Script& script, Fence* fence = nullptr);

}  // namespace dpcheck
