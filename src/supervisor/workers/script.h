// A user's script, run as `python` or torchrun would run it, on the chosen GPUs.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"
#include "supervisor/workers/fence.h"

namespace dpcheck {

class Keepers;

struct Script {
  std::vector<std::string> command;
  Devices devices = Devices::virtual_gpu;
  int gpus = 2;
  bool gpus_given = false;  // otherwise the script's `device_ids` may ask for more
  int gpus_present = 0;
  std::string visible_gpus;  // for CUDA_VISIBLE_DEVICES, where some are left out
  int processes = 0;         // 0: one, which is no rank
  int64_t gpu_memory = 0;
  std::filesystem::path folder;        // of a run that is checked, which its fence must leave open
  std::filesystem::path fork_server;   // of a rerun
  std::vector<std::string> snapshots;  // by rank, the addresses of those whose forks stand in for the command
  bool is_unseen = false;              // it has no input, and shows no output
  std::optional<double> timeout;
  std::optional<double> longest;  // seconds, after which it counts as stalled
};

struct ScriptEnding {
  int status = 0;  // of the first process that fails
  bool stalled = false;
  std::vector<RefusedSend> refused;  // the latest first
};

// Leaves no descendant behind. Without a fence, the script changes files as it would by itself.
// Throws CannotCheck if the script was refused something, or failed for something that virtual GPUs lack.
ScriptEnding run_script(
    const Script& script, const Fence* fence = nullptr, const std::function<void()>& meanwhile = [] {});

// The parent of the Python processes of reruns: see _live/fork_server.py. They end with it.
class ScriptForkServer {
 public:
  // Returns once it serves, or has failed to, and then each process starts by itself.
  ScriptForkServer(const Script& script, const Fence& fence, const std::filesystem::path& imports);
  ScriptForkServer(const ScriptForkServer&) = delete;
  ScriptForkServer& operator=(const ScriptForkServer&) = delete;
  ~ScriptForkServer();

 private:
  std::unique_ptr<Keepers> process_;
};

}  // namespace dpcheck
