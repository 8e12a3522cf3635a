// The hosts that workers can run on: this one, and under a launcher those of the other ranks.
#pragma once

#include <atomic>
#include <map>

#include "protocol/source.h"
#include "protocol/trial.h"
#include "supervisor/workers/relay.h"

namespace dpcheck {

class Cluster {
 public:
  explicit Cluster(Link* link = nullptr);

  int world() const { return static_cast<int>(hosts_.size()); }
  bool one_host() const { return one_host_; }
  // By which all ranks reach rank 0.
  const std::string& first_address() const { return first_address_; }

  // Trial ranks are dealt to the launcher's ranks in turn.
  std::unique_ptr<WorkerProcess> start(int rank, Runtime runtime);
  void prepare(Runtime runtime);
  const std::string& host_of(int rank) const { return hosts_[rank % hosts_.size()]; }

  // How many ranks before this one share its host.
  int local_rank(int rank) const;

  // For ranks that each see GPUs of their own, as under `srun --gpus-per-task`: from now on, each counts as a host.
  void tell_ranks_apart();

  // Later workers on this rank's host see only the GPUs that can be used.
  void keep_usable(int rank, const std::vector<Gpu>& gpus);
  std::string visible_gpus(int rank) const;                               // empty if that is all of them
  const std::vector<std::string>& left_out() const { return left_out_; }  // a sentence for each GPU
  bool has_exclusive_gpus = false;

  void finish(int status);

  // Why one of the launcher's ranks can no longer be reached, or nothing.
  std::string broken() { return remote_ ? remote_->broken() : ""; }

  // How many scenarios are being checked side by side.
  std::atomic<int> scenarios_at_work = 0;

 private:
  std::vector<std::string> hosts_{"localhost"};
  bool one_host_ = true;
  std::string first_address_ = "127.0.0.1";
  std::map<std::string, std::string> visible_;  // by host
  std::vector<std::string> left_out_;
  ForkServers local_;
  std::optional<RemoteWorkers> remote_;
};

// The GPU of a host's `place`-th replica or rank. `real` and `shared` differ in nothing else.
int device_index(Devices devices, int place, int gpus_present);

}  // namespace dpcheck
