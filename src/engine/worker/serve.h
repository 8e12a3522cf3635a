// The life of a worker: forked from a server that has loaded LibTorch, it answers requests until it is ended.
#pragma once

#include "engine/run/adapter.h"
#include "os/channel.h"

namespace dpcheck {

// Serves orders on kServerChannel. Returns only in a child, with the channel of that child.
// `fork_process` is fork(), with whatever the host language must do around it.
Channel serve_forks(const std::function<pid_t()>& fork_process);

[[noreturn]] void serve_requests(const Channel& channel, const AdapterLoader& load_adapter);

}  // namespace dpcheck
