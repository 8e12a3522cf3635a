#include "supervisor/memory/projection.h"

#include <algorithm>
#include <set>

#include "supervisor/memory/growth.h"

namespace dpcheck {
namespace {

constexpr size_t kFewestRepeats = 8;

// Indices of stretches. `end` is the one after the epoch's last batch.
struct LoaderEpoch {
  std::vector<size_t> batches;
  size_t end = 0;
};

std::vector<LoaderEpoch> epochs_of(const GpuHistory& gpu, int loader) {
  std::vector<LoaderEpoch> epochs(1);
  for (size_t stretch = 1; stretch < gpu.stretches.size(); ++stretch) {
    const MarkEntry& mark = *gpu.mark_of(stretch);
    if (mark.loader != loader) continue;
    if (mark.moment != Moment::end) {
      epochs.back().batches.push_back(stretch);
    } else if (!epochs.back().batches.empty()) {
      epochs.back().end = stretch;
      epochs.emplace_back();
    }
  }
  // One that was left unfinished ends with the process.
  if (epochs.back().batches.empty() || epochs.back().batches.back() + 1 == gpu.stretches.size()) epochs.pop_back();
  if (!epochs.empty() && epochs.back().end == 0) epochs.back().end = gpu.stretches.size() - 1;
  return epochs;
}

std::optional<LoopGrowth> growth_of(const GpuHistory& gpu, int loader, const std::vector<LoaderEpoch>& epochs) {
  std::optional<LoopGrowth> steepest;
  for (size_t epoch = 0; epoch < epochs.size(); ++epoch) {
    std::vector<size_t> repeats = epochs[epoch].batches;
    std::erase_if(repeats, [&](size_t stretch) { return gpu.mark_of(stretch)->moment != Moment::repeat; });
    if (repeats.size() < kFewestRepeats) continue;
    std::vector<int64_t> held;
    std::vector<int64_t> peaks;
    for (const size_t stretch : repeats) {
      held.push_back(gpu.stretches[stretch].held);
      peaks.push_back(gpu.stretches[stretch].peak);
    }
    const double bytes = climb(held);
    if (bytes <= kFewBlocks || (steepest && static_cast<double>(steepest->bytes) > bytes)) continue;
    const int64_t seen = std::ssize(epochs[epoch].batches);
    const LoaderScanEntry* scan = scan_of(*gpu.process, loader);
    steepest = {.loader = loader,
                .bytes = std::llround(bytes),
                .peak_bytes = std::llround(std::max(bytes, climb(peaks))),
                .seen = seen,
                .batches = scan != nullptr ? scan->batches : -1,
                .first_stretch = epochs[epoch].batches.front(),
                .updates = (gpu.mark_of(repeats.back())->update - gpu.mark_of(repeats.front())->update) /
                           static_cast<double>(repeats.size() - 1)};
    steepest->first_peak = peaks.back() - steepest->peak_bytes * seen;
    // By its second batch, the next epoch has replaced whatever the loop's variables held.
    if (epoch + 1 < epochs.size() && epochs[epoch + 1].batches.size() > 1)
      steepest->is_released =
          gpu.stretches[epochs[epoch + 1].batches[1]].held < held.back() - steepest->bytes * seen / 2;
  }
  const auto keeper = std::ranges::find(gpu.process->keepers, loader, &KeeperEntry::loader);
  if (steepest && keeper != gpu.process->keepers.end()) steepest->keeper = *keeper;
  return steepest;
}

// How many copies of what is kept the lines behind the loop make, as `torch.cat` does.
double copies_at_end(const GpuHistory& gpu, const LoopGrowth& growth, const std::vector<LoaderEpoch>& epochs) {
  const auto surge = [&](const LoaderEpoch& epoch) {
    return gpu.stretches[epoch.end].peak - gpu.stretches[epoch.end].held;
  };
  const auto longest =
      std::ranges::find(epochs, growth.first_stretch, [](const auto& epoch) { return epoch.batches[0]; });
  const int64_t kept = growth.bytes * growth.seen;
  if (longest + 1 == epochs.end())
    return kept > growth.first_peak ? static_cast<double>(surge(*longest)) / static_cast<double>(kept) : 0;
  const int64_t more = growth.is_released ? kept - growth.bytes * std::ssize(longest[1].batches) : 0;
  return more > 0 ? std::max(static_cast<double>(surge(*longest) - surge(longest[1])) / static_cast<double>(more), 0.0)
                  : 0;
}

void add_growth(const GpuHistory& gpu, const LoopGrowth& growth, const std::vector<LoaderEpoch>& epochs,
                std::vector<int64_t>& added) {
  const double copies = copies_at_end(gpu, growth, epochs);
  int64_t room = growth.keeper && growth.keeper->most_items > 0 ? growth.keeper->most_items - growth.seen : INT32_MAX;
  for (const LoaderEpoch& epoch : epochs) {
    const int64_t given = std::ssize(epoch.batches);
    const int64_t missing = std::clamp<int64_t>(growth.batches < 0 && room < INT32_MAX ? room : growth.batches - given,
                                                0, std::max<int64_t>(room, 0));
    if (epoch.batches[0] < growth.first_stretch) continue;
    if (!growth.is_released) room -= room < INT32_MAX ? missing : 0;
    added[epoch.batches.back()] += missing * growth.peak_bytes;
    added[epoch.end] += std::llround(copies * static_cast<double>(missing * growth.bytes));
    const int64_t emptied = gpu.stretches[epoch.end].held - growth.bytes * given / 2;
    for (size_t stretch = epoch.end; stretch < added.size(); ++stretch) {
      const bool begins_anew = stretch > epoch.end && gpu.mark_of(stretch)->loader == growth.loader;
      if (growth.is_released && (begins_anew || gpu.stretches[stretch].held < emptied)) break;
      added[stretch] += missing * growth.bytes;
    }
  }
}

}  // namespace

const LoaderScanEntry* scan_of(const ProcessMemory& process, int loader) {
  const auto found = std::ranges::find(process.scans, loader, &LoaderScanEntry::loader);
  return found != process.scans.end() ? &*found : nullptr;
}

Projection project(const GpuHistory& gpu, bool has_ended) {
  Projection projection{std::vector<int64_t>(gpu.stretches.size())};
  std::set<int> loaders;
  for (const MarkEntry& mark : gpu.process->marks) loaders.insert(mark.loader);
  for (const int loader : loaders) {
    const std::vector<LoaderEpoch> epochs = epochs_of(gpu, loader);
    std::optional<LoopGrowth> growth = growth_of(gpu, loader, epochs);
    if (!growth) continue;
    const bool is_bounded = growth->keeper && growth->keeper->most_items > 0;
    const bool goes_on = growth->batches < 0 ? loader >= 0 || !has_ended : !growth->is_released && !has_ended;
    growth->is_endless = goes_on && !is_bounded;
    add_growth(gpu, *growth, epochs, projection.added);
    projection.growths.push_back(*growth);
  }
  std::ranges::sort(projection.growths, std::greater(), &LoopGrowth::bytes);
  const auto total = [&](size_t stretch) { return gpu.stretches[stretch].peak + projection.added[stretch]; };
  for (size_t stretch = 0; stretch < gpu.stretches.size(); ++stretch)
    projection.peak = std::max(projection.peak, total(stretch));
  // A later batch may hold a little more for the same work, so among near equals the first counts.
  while (total(projection.fullest) < projection.peak - projection.peak / 1000) ++projection.fullest;
  return projection;
}

}  // namespace dpcheck
