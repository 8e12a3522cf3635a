// Starts workers on this host. Loading LibTorch takes seconds and a fork milliseconds, so each Runtime has one
// parent that loads it once.
#pragma once

#include <map>
#include <mutex>

#include "supervisor/workers/worker_process.h"

namespace dpcheck {

class ForkServer;

class ForkServers {
 public:
  // Starts the parent without waiting for it, so that several can load side by side.
  void prepare(const Runtime& runtime) { server_for(runtime); }

  std::unique_ptr<WorkerProcess> start(const Runtime& runtime);

 private:
  std::shared_ptr<ForkServer> server_for(const Runtime& runtime);

  std::mutex mutex_;
  std::map<Runtime, std::shared_ptr<ForkServer>> servers_;
};

}  // namespace dpcheck
