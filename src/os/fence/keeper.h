// The parent of a script's process. It outlives all that the script starts, and ends them when dpcheck ends.
#pragma once

#include <csignal>
#include <optional>

#include "os/fence/layout.h"

namespace dpcheck {

// On this signal a keeper kills all its processes, and exits when they are gone. It passes SIGTERM on.
inline constexpr int kEndScriptSignal = SIGUSR1;

// Runs the command, inside the fence if there is one, and ends as the command ends.
[[noreturn]] void keep(const std::optional<FenceLayout>& fence, pid_t owner, std::vector<std::string> command);

// Why this system cannot have a fence, or nothing.
std::string fence_obstacle();

}  // namespace dpcheck
