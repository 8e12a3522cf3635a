// Workers on the launcher's other ranks. Rank 0 talks to each through an ordinary Channel, and a relay at both ends
// carries its messages over the Link, records included, so that no disk need be shared.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "supervisor/workers/fork_servers.h"
#include "supervisor/workers/link.h"

namespace dpcheck {

// Rank 0's end.
class RemoteWorkers {
 public:
  explicit RemoteWorkers(Link& link);

  std::unique_ptr<WorkerProcess> start(int rank, const Runtime& runtime);

  // Why a rank can no longer be reached, or nothing.
  std::string broken();

  // Lets the other ranks exit with `status`.
  void finish(int status);

 private:
  class Proxy;
  struct Route {
    int rank = 0;
    Channel channel;
    std::shared_ptr<Ending> ending;
    std::optional<std::string> stacks;
  };

  std::string ask_for_stacks(int worker);
  void relay(const std::stop_token& stop);

  Link& link_;
  std::mutex mutex_;
  std::map<int, Route> routes_;
  int next_id_ = 0;
  std::string broken_;
  std::jthread thread_;
};

// The other ranks' end: hosts workers until rank 0 finishes, and returns its exit status.
int host_workers(Link& link);

}  // namespace dpcheck
