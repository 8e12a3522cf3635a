#include "supervisor/memory/profile.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {
namespace {

TrialRun run_unlimited(TrialRunner& runner, Trial trial, Devices devices) {
  trial = without_limit(trial, devices);
  return measure(runner, trial);
}

// A card tells only its total. And at the peak some gradients may not exist yet, so they get what is left.
std::vector<GpuPeak> apportion(std::vector<DeviceMemory> devices, const std::vector<DeviceMemory>& predicted,
                               const Trial& trial) {
  std::vector<GpuPeak> peaks;
  for (size_t i = 0; i < devices.size(); ++i) {
    DeviceMemory& device = devices[i];
    if (i < predicted.size())
      std::tie(device.reserve, device.workspace) = std::tie(predicted[i].reserve, predicted[i].workspace);
    if (trial.wrapping != Wrapping::whole) device.gradients *= trial.traits().gradient_copies;
    MemoryParts& parts = peaks.emplace_back(device.peak).parts;
    int64_t left = device.peak;
    for (const auto& [part, bytes] :
         {std::pair(MemoryPart::weights, device.weights), std::pair(MemoryPart::cudnn_reserve, device.reserve),
          std::pair(MemoryPart::workspace, device.workspace), std::pair(MemoryPart::gradients, device.gradients),
          std::pair(MemoryPart::activations, device.peak)})
      left -= parts[part] = std::min(bytes, left);
  }
  return peaks;
}

}  // namespace

MemoryProfile profile_memory(TrialRunner& runner, Trial trial) {
  MemoryProfile profile{.capacity = runner.gpu_memory()};
  TrialRun predicted;
  try {
    predicted = run_unlimited(runner, trial, Devices::virtual_gpu);
  } catch (const CannotCheck&) {
    if (!is_real(trial.devices)) throw;
  }
  TrialRun run = predicted;
  // Replicas on one card share its allocator, which cannot tell them apart.
  if (trial.devices == Devices::shared && trial.has_replicas()) trial.devices = Devices::virtual_gpu;
  if (is_real(trial.devices)) {
    const TrialRun measured = run_unlimited(runner, trial, trial.devices);
    const CardMemory card = measured.fullest_card();
    if (profile.capacity == 0) profile.capacity = card.room();
    profile.neighbours = describe_neighbours(measured, trial.gpus + 2);
    profile.fits = !measured.failure;
    profile.measured = !measured.failure || measured.failure->kind != Failure::Kind::out_of_memory;
    if (profile.measured) run = measured;
  }
  if (run.failure || run.ranks.empty()) {
    throw CannotCheck("the step fails, which `dpcheck run` can explain: " +
                      first_line(run.failure.value_or(Failure{.message = "out of memory"}).message));
  }
  profile.trial = trial;
  profile.devices = apportion(device_peaks(run), device_peaks(predicted), trial);
  profile.peak = peak_bytes(run);
  // A later step may hold a little more for the same work, so among near equals the first counts.
  int worst = 0;
  while (peak_bytes(run, worst) < profile.peak - profile.peak / 1000) ++worst;
  profile.worst_batch = trial.batches[worst].index;
  profile.worst_size = describe_batch(trial.batches[worst], runner.description());
  if (profile.capacity <= 0) return profile;
  profile.fits = profile.fits && profile.peak <= profile.capacity;
  if (profile.fits && profile.measured && runner.gpu_memory() > 0)
    profile.fits = !runner.run(for_measuring(trial)).failure;
  profile.most_rows = most_rows(runner, trial, trial.batches[worst], profile.capacity);
  return profile;
}

}  // namespace dpcheck
