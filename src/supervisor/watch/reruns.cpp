#include "supervisor/watch/reruns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/hardware/doctor.h"
#include "supervisor/hardware/machine.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {

Reruns::Reruns(Script script, std::vector<Gpu> gpus, Cluster& cluster, const std::filesystem::path& out,
               const Permissions& allowed, std::function<void(const std::string&)> progress)
    : script_(std::move(script)),
      gpus_(std::move(gpus)),
      cluster_(cluster),
      fence_(out, "rerun", {.servers = allowed.servers}),
      progress_(std::move(progress)) {
  fence_.open(runs_.path());
  std::tie(script_.observer, script_.is_unseen, script_.timeout) = std::tuple("watch", true, std::nullopt);
}

bool Reruns::has(Place place) const {
  return place == Place::same || (is_real(script_.devices) && (place == Place::virtual_gpus || gpus_.size() > 1));
}

Rerun Reruns::run(WatchSettings settings, const std::string& doing, Place place) {
  constexpr double kLongestRerun = 300;
  progress_(doing);
  Script script = script_;
  script.folder = runs_.path() / std::to_string(count_++);
  script.longest = kLongestRerun + settings.soak_seconds;
  if (place == Place::virtual_gpus) std::tie(script.devices, script.gpu_memory) = std::pair(Devices::virtual_gpu, 0);
  if (place == Place::other_gpus) {
    std::vector<std::string> names(gpus_.size());
    std::ranges::transform(gpus_, names.begin(), &Gpu::id);
    std::ranges::rotate(names, names.begin() + 1);
    script.visible_gpus = fmt::format("{}", fmt::join(names, ","));
  }
  settings.is_rerun = true;
  prepare_watch(script.folder, settings);
  fence_.reset();
  Rerun rerun{std::make_unique<WatchedRanks>(script.folder), run_script(script, &fence_)};
  if (interrupted()) throw Interrupted();
  rerun.ranks->read();
  return rerun;
}

std::optional<Finding> Reruns::examine_machine(int gpus, bool of_ranks, std::vector<std::string>& ruled_out) {
  if (is_real(script_.devices) && gpus_.empty()) return std::nullopt;
  progress_("examining the machine");
  std::set<int> examined;
  for (int place = 0; place < gpus; ++place) {
    const int device = device_index(script_.devices, place, static_cast<int>(gpus_.size()));
    if (!examined.insert(device).second) continue;
    if (auto fault = first_fault(examine_quickly(cluster_, script_.devices, device))) return fault;
  }
  if (auto fault = gpus > 1 ? first_fault(examine_links(cluster_, script_.devices, gpus, of_ranks)) : std::nullopt)
    return fault;
  ruled_out.push_back(
      fmt::format("the short doctor finds nothing wrong with {}{}; `dpcheck doctor --soak 10m` looks longer",
                  counted(std::ssize(examined), "GPU"), gpus > 1 ? " or the links" : ""));
  return std::nullopt;
}

}  // namespace dpcheck
