#include "supervisor/workers/gpu_setup.h"

#include <fmt/format.h>

#include "protocol/request.h"

namespace dpcheck {

std::vector<GpuSetup> choose_setups(const Options& options, int gpus_present, int world,
                                    const std::function<int(int)>& needed) {
  std::vector<int> counts = options.gpus;
  if (counts.empty())
    counts = world > 1 ? std::vector{world} : gpus_present > 1 ? std::vector{gpus_present} : std::vector{2, 4};
  std::vector<GpuSetup> setups;
  for (const int gpus : counts) {
    const bool enough = needed(gpus) <= gpus_present;
    if ((options.devices == Devices::real && !enough) || (options.devices == Devices::shared && gpus_present == 0)) {
      throw CannotCheck(fmt::format("--devices {} needs {} GPU(s) on this host, and it has {}; try --devices {}",
                                    to_string(*options.devices), options.devices == Devices::real ? needed(gpus) : 1,
                                    gpus_present, gpus_present > 0 ? "shared" : "virtual"));
    }
    setups.push_back({gpus, options.devices.value_or(enough ? Devices::real : Devices::virtual_gpu)});
    // One card hides a tensor on the wrong GPU, and virtual ones hide CUDA itself, so both run.
    if (!options.devices && !enough && gpus_present > 0) setups.push_back({gpus, Devices::shared});
  }
  return setups;
}

std::vector<GpuSetup> setups_for_ranks(const Options& options, const Cluster& cluster, int gpus_present) {
  return choose_setups(options, gpus_present, cluster.world(), [&](int gpus) {
    int on_one_host = 0;
    for (int rank = 0; rank < gpus; ++rank) on_one_host = std::max(on_one_host, cluster.local_rank(rank) + 1);
    return on_one_host;
  });
}

std::vector<GpuSetup> setups_for(StrategyKind strategy, const Options& options, const Cluster& cluster,
                                 int gpus_present) {
  if (traits_of(strategy).process_per_gpu) return setups_for_ranks(options, cluster, gpus_present);
  return choose_setups(options, gpus_present, cluster.world(), [](int gpus) { return gpus; });
}

}  // namespace dpcheck
