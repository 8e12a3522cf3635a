// Which GPU counts are checked, and on which kind of device.
#pragma once

#include <functional>

#include "supervisor/input/options.h"
#include "supervisor/workers/cluster.h"

namespace dpcheck {

struct GpuSetup {
  int gpus = 2;
  Devices devices = Devices::virtual_gpu;

  bool operator==(const GpuSetup&) const = default;
};

inline constexpr int kAllGpus = 64;
int gpus_wanted(const Options& options, const Cluster& cluster);

// Up to `wanted` real GPUs of this host. On each host, those that cannot be used are hidden from later workers. Throws
// CannotCheck where that leaves none.
std::vector<Gpu> find_gpus(Cluster& cluster, int wanted);

// `needed(n)` is how many distinct GPUs this host must have for n replicas or ranks. Throws CannotCheck where
// `--devices` asks for GPUs that are not there.
std::vector<GpuSetup> choose_setups(const Options& options, int gpus_present, int world,
                                    const std::function<int(int)>& needed);

// Ranks are spread over the launcher's hosts, so no strategy needs fewer GPUs here than they do.
std::vector<GpuSetup> setups_for_ranks(const Options& options, const Cluster& cluster, int gpus_present);
// Replicas have only the GPUs of rank 0's host. Where that is one real GPU, there is no setup.
std::vector<GpuSetup> setups_for(StrategyKind strategy, const Options& options, const Cluster& cluster,
                                 int gpus_present);

}  // namespace dpcheck
