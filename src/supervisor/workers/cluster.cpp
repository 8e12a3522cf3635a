#include "supervisor/workers/cluster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace dpcheck {

Cluster::Cluster(Link* link) {
  if (link == nullptr) return;
  hosts_ = link->hosts();
  remote_.emplace(*link);
  one_host_ = std::ranges::count(hosts_, hosts_.front()) == world();
  if (one_host_) return;
  // Hosts may not know each other's names, as in Kubernetes.
  const char* given = std::getenv("MASTER_ADDR");
  const std::string named = given != nullptr ? given : "";
  first_address_ = named.empty() || named == "localhost" || named.starts_with("127.") ? hosts_.front() : named;
}

void Cluster::tell_ranks_apart() {
  for (int rank = 0; rank < world(); ++rank) hosts_[rank] += fmt::format(" (rank {})", rank);
}

void Cluster::keep_usable(int rank, const std::vector<Gpu>& gpus) {
  std::vector<std::string> usable;
  for (const Gpu& gpu : gpus) {
    has_exclusive_gpus = has_exclusive_gpus || (gpu.exclusive && gpu.problem.empty());
    if (gpu.problem.empty()) {
      usable.push_back(gpu.id);
    } else {
      left_out_.push_back(fmt::format("GPU {}{} cannot be used, and was left out: {}", gpu.id,
                                      one_host_ ? "" : " of " + host_of(rank), gpu.problem));
    }
  }
  if (usable.size() < gpus.size()) visible_[host_of(rank)] = fmt::format("{}", fmt::join(usable, ","));
}

std::string Cluster::visible_gpus(int rank) const {
  return visible_.contains(host_of(rank)) ? visible_.at(host_of(rank)) : "";
}

std::unique_ptr<WorkerProcess> Cluster::start(int rank, Runtime runtime) {
  runtime.one_host = one_host();
  if (!runtime.virtual_gpus) runtime.visible_gpus = visible_gpus(rank);
  return remote_ && rank % world() != 0 ? remote_->start(rank % world(), runtime) : local_.start(runtime);
}

void Cluster::prepare(Runtime runtime) {
  runtime.one_host = one_host();
  if (!runtime.virtual_gpus) runtime.visible_gpus = visible_gpus(0);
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
