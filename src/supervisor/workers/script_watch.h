// Tells from outside when a script has made its steps, or will never make another.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "supervisor/workers/script.h"
#include "supervisor/workers/script_processes.h"

namespace dpcheck {

// Each process that takes part keeps one letter in FOLDER/PID: it runs, waits in torch, waits to meet
// the other ranks, delays a write, is ending with an error, or has stopped.
class ScriptWatch {
 public:
  enum class State { running, stopped, stalled };

  ScriptWatch(const Script& script, const Fence* fence)
      : folder_(script.folder.empty() ? "" : script.folder / "states"),
        fence_(fence),
        timeout_(script.timeout),
        longest_(script.longest),
        is_fork_(!script.snapshots.empty()) {}

  State look(const Activity& elsewhere);

 private:
  using Clock = std::chrono::steady_clock;

  bool keeps_being_refused();

  std::filesystem::path folder_;
  const Fence* fence_;
  std::optional<double> timeout_;
  std::optional<double> longest_;
  bool is_fork_;
  std::string last_states_;
  double last_cpu_seconds_ = 0;
  Clock::time_point began_ = Clock::now();
  Clock::time_point changed_ = Clock::now();
  Clock::time_point computed_ = Clock::now();
  Clock::time_point sampled_ = Clock::now();
  double sampled_cpu_seconds_ = 0;
};

Activity activity_in(const std::filesystem::path& states);

}  // namespace dpcheck
