#pragma once

#include <compare>
#include <memory>
#include <string>
#include <vector>

#include "os/channel.h"

namespace dpcheck {

// What kind of process a worker is.
struct Runtime {
  enum class Language { cpp, python, program, script_host };
  Language language = Language::cpp;
  bool virtual_gpus = true;
  bool one_host = true;
  // For Language::program, the command that becomes a fork server. For others, words that come before theirs.
  std::vector<std::string> program;
  std::string visible_gpus;  // for CUDA_VISIBLE_DEVICES, where some are left out

  auto operator<=>(const Runtime&) const = default;
};

// In place of a wait status: the cluster failed, and not the worker.
inline constexpr int kLostWorker = -1;

struct Ending {
  int wait_status = 0;
  std::string log;  // the end of what the worker printed
};

// A worker on this host or another. Destroying it ends the process.
class WorkerProcess {
 public:
  virtual ~WorkerProcess() = default;

  virtual const Channel& channel() const = 0;

  // What it printed last, and where its threads are. For a worker that is about to be ended.
  virtual std::string stacks() = 0;

  virtual Ending end() = 0;

  // Grows while the worker computes. 0 where it cannot be known.
  virtual double cpu_seconds() const { return 0; }
};

}  // namespace dpcheck
