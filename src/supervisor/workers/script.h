// A user's script, run as `python` or a launcher would run it, on the chosen GPUs.
//
// Note [Nodes]
// The command is started for each node, or for each rank of each. On one host the nodes are played: each has its own
// GPUs, local ranks and host name, and the fence gives it its own /tmp and /dev/shm. Under a launcher that spans hosts
// each host is a node, and dpcheck's process there starts its ranks: see script_hosts.h.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"
#include "supervisor/workers/fence.h"
#include "supervisor/workers/link.h"

namespace dpcheck {

class Keepers;
class OtherHosts;
class ScriptProcesses;

struct Script {
  std::vector<std::string> command;
  Devices devices = Devices::virtual_gpu;
  int gpus = 2;             // of each node
  bool gpus_given = false;  // otherwise the script's `device_ids` may ask for more
  int gpus_present = 0;
  std::string visible_gpus;  // for CUDA_VISIBLE_DEVICES, where some are left out
  int processes = 0;         // of each node. 0: one, which is no rank
  int nodes = 1;
  bool shares_folders = false;                     // the nodes have one /tmp
  std::optional<size_t> count_word;                // in the command: the number of ranks that its mpirun starts
  Launcher::Kind launcher = Launcher::Kind::none;  // whose variables the ranks get
  OtherHosts* other_hosts = nullptr;
  std::optional<int> own_node;  // the others are on other hosts
  std::string first_address = "127.0.0.1";
  int port = 0;  // 0: any
  int64_t gpu_memory = 0;
  std::filesystem::path folder;        // of a run that is checked, which its fence must leave open
  std::string observer;                // `memory` or `watch`, whose hooks take the place of `exec`'s
  std::filesystem::path fork_server;   // of a rerun
  std::vector<std::string> snapshots;  // by rank, the addresses of those whose forks stand in for the command
  bool is_unseen = false;              // it has no input, and shows no output
  std::optional<double> timeout;
  std::optional<double> longest;  // seconds, after which it counts as stalled

  bool has_engine() const { return !folder.empty() && observer.empty(); }
};

struct ScriptEnding {
  int status = 0;  // of the first process that fails
  bool stalled = false;
  std::vector<RefusedSend> refused;  // the latest first
};

// Leaves no descendant behind. Without a fence, the script changes files as it would by itself.
// Throws CannotCheck if the script was refused something, or failed for something that virtual GPUs lack.
ScriptEnding run_script(Script script, const Fence* fence = nullptr, const std::function<void()>& meanwhile = [] {});

// Those of this host. The fence starts their Pythons until it is told otherwise.
std::unique_ptr<ScriptProcesses> start_script(const Script& script, const Fence* fence,
                                              const std::filesystem::path& journals);
// Why the script cannot go on, or nothing.
std::string refusal_of(const std::filesystem::path& journals, const Fence* fence);

// The parent of the Python processes of reruns: see _live/fork_server.py. They end with it.
class ScriptForkServer {
 public:
  // One for each node of this host. Returns once they serve, or have failed to, and then each process starts by itself.
  ScriptForkServer(const Script& script, const Fence& fence, const std::filesystem::path& imports);
  ScriptForkServer(const ScriptForkServer&) = delete;
  ScriptForkServer& operator=(const ScriptForkServer&) = delete;
  ~ScriptForkServer();

 private:
  std::unique_ptr<Keepers> process_;
};

}  // namespace dpcheck
