// Programs that hand a command to a daemon, which would start it outside the fence.
#pragma once

#include <optional>

#include "os/fence/layout.h"
#include "os/fence/refusal.h"

namespace dpcheck {

// If this command line is one of theirs, the refusal, with the command that works.
std::optional<RefusedSend> refuse_daemon(const std::vector<std::string>& words, const FenceLayout& layout);

}  // namespace dpcheck
