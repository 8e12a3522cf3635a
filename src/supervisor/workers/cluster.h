// The hosts that workers can run on: this one, and under a launcher those of the other ranks.
#pragma once

#include <atomic>

#include "protocol/trial.h"
#include "supervisor/workers/relay.h"

namespace dpcheck {

class Cluster {
 public:
  explicit Cluster(Link* link = nullptr);

  int world() const { return static_cast<int>(hosts_.size()); }
  bool one_host() const;

  // Trial ranks are dealt to the launcher's ranks in turn.
  std::unique_ptr<WorkerProcess> start(int rank, Runtime runtime);
  void prepare(Runtime runtime);
  const std::string& host_of(int rank) const { return hosts_[rank % hosts_.size()]; }

  // How many ranks before this one share its host.
  int local_rank(int rank) const;

  void finish(int status);

  // Why one of the launcher's ranks can no longer be reached, or nothing.
  std::string broken() { return remote_ ? remote_->broken() : ""; }

  // How many scenarios are being checked side by side.
  std::atomic<int> scenarios_at_work = 0;

 private:
  std::vector<std::string> hosts_{"localhost"};
  ForkServers local_;
  std::optional<RemoteWorkers> remote_;
};

// The GPU of a host's `place`-th replica or rank. `real` and `shared` differ in nothing else.
int device_index(Devices devices, int place, int gpus_present);

}  // namespace dpcheck
