#include "supervisor/workers/cluster.h"

#include <algorithm>

namespace dpcheck {

Cluster::Cluster(Link* link) {
  if (link == nullptr) return;
  hosts_ = link->hosts();
  remote_.emplace(*link);
}

bool Cluster::one_host() const { return std::ranges::count(hosts_, hosts_.front()) == world(); }

std::unique_ptr<WorkerProcess> Cluster::start(int rank, Runtime runtime) {
  runtime.one_host = one_host();
  return remote_ && rank % world() != 0 ? remote_->start(rank % world(), runtime) : local_.start(runtime);
}

void Cluster::prepare(Runtime runtime) {
  runtime.one_host = one_host();
  local_.prepare(runtime);
}

int Cluster::local_rank(int rank) const {
  int before = 0;
  for (int other = 0; other < rank; ++other) before += host_of(other) == host_of(rank) ? 1 : 0;
  return before;
}

void Cluster::finish(int status) {
  if (remote_) remote_->finish(status);
}

int device_index(Devices devices, int place, int gpus_present) {
  return devices == Devices::shared ? place % gpus_present : place;
}

}  // namespace dpcheck
