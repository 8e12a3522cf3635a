#include "supervisor/workers/gpu_setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "supervisor/workers/worker_pool.h"

namespace dpcheck {

int gpus_wanted(const Options& options, const Cluster& cluster) {
  return !options.gpus.empty() ? std::ranges::max(options.gpus) : cluster.world() > 1 ? cluster.world() : kAllGpus;
}

std::vector<Gpu> find_gpus(Cluster& cluster, int wanted) {
  // Without a driver's device file there is nothing to ask, and asking means loading CUDA. WSL has /dev/dxg.
  const bool has_driver = std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg") ||
                          std::getenv("DPCHECK_VIRTUAL_CARDS") != nullptr;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!has_driver || (visible != nullptr && (*visible == '\0' || *visible == '-'))) return {};
  std::vector<Request> requests(cluster.one_host() ? 1 : cluster.world());
  for (int rank = 0; rank < std::ssize(requests); ++rank)
    requests[rank] = ListGpus{cluster.local_rank(rank) == 0 ? wanted : 0};
  const std::vector<Response> answers =
      WorkerPool(cluster, {Runtime::Language::cpp, false}).ask(requests, {}, {std::chrono::minutes(3)});
  const auto has_problem = [](const Gpu& gpu) { return !gpu.problem.empty(); };
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    const auto& gpus = std::get<std::vector<Gpu>>(answers[rank].reply);
    if (!gpus.empty() && std::ranges::all_of(gpus, has_problem)) {
      throw CannotCheck(fmt::format("no GPU of {} can be used: {}. To check without one, use --devices virtual",
                                    cluster.host_of(rank), gpus.front().problem));
    }
    cluster.keep_usable(rank, gpus);
  }
  auto gpus = std::get<std::vector<Gpu>>(answers.front().reply);
  if (gpus.empty() && std::filesystem::exists("/dev/nvidia0")) {
    throw CannotCheck(
        "this machine has an NVIDIA GPU that this torch cannot use: it may be a CPU-only build, or too new "
        "for the driver. To check without the GPU, use --devices virtual");
  }
  std::erase_if(gpus, has_problem);
  return gpus;
}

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
  std::vector<GpuSetup> setups = choose_setups(options, gpus_present, cluster.world(), [&](int gpus) {
    int on_one_host = 0;
    for (int rank = 0; rank < gpus; ++rank) on_one_host = std::max(on_one_host, cluster.local_rank(rank) + 1);
    return on_one_host;
  });
  std::erase_if(setups, [&](const GpuSetup& setup) {
    return cluster.has_exclusive_gpus && setup.devices == Devices::shared && setup.gpus > gpus_present;
  });
  if (setups.empty()) throw CannotCheck("ranks cannot share a GPU in exclusive-process mode; try --devices virtual");
  return setups;
}

std::vector<GpuSetup> setups_for(StrategyKind strategy, const Options& options, const Cluster& cluster,
                                 int gpus_present) {
  if (traits_of(strategy).process_per_gpu) return setups_for_ranks(options, cluster, gpus_present);
  Options here = options;
  if (!cluster.one_host() && gpus_present > 0 && options.devices.value_or(Devices::real) == Devices::real) {
    if (gpus_present == 1 && options.devices) return {};
    if (here.gpus.empty()) here.gpus = {cluster.world()};
    for (int& gpus : here.gpus) gpus = std::min(gpus, std::max(gpus_present, 2));
    here.gpus.erase(std::ranges::unique(here.gpus).begin(), here.gpus.end());
  }
  return choose_setups(here, gpus_present, cluster.world(), [](int gpus) { return gpus; });
}

}  // namespace dpcheck
