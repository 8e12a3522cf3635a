#include "supervisor/memory/history.h"

#include <algorithm>
#include <functional>
#include <set>
#include <unordered_map>

#include "supervisor/memory/caching_allocator.h"

namespace dpcheck {
namespace {

using Kind = MemoryEvent::Kind;

class Simulation {
 public:
  Simulation(const ProcessMemory& process, int device, int64_t limit)
      : allocator(limit, !process.expandable.empty()), process_(process), device_(device) {}

  // Calls `after` for each event of the GPU, with its place and its stretch, until that returns false.
  void play(const std::function<bool(size_t, size_t)>& after, bool with_possible = false) {
    size_t stretch = 0;
    for (size_t place = 0; place < process_.history.size(); ++place) {
      while (stretch < process_.marks.size() && std::cmp_less_equal(process_.marks[stretch].events, place)) ++stretch;
      const MemoryEvent& event = process_.history[place];
      if (event.device != device_) continue;
      if (event.kind == Kind::allocate && (with_possible || !is_possible(stretch))) {
        live[event.block] = {allocator.allocate(event.bytes, event.stream), place};
      } else if (const auto block = event.kind == Kind::release ? live.extract(event.block) : Live::node_type()) {
        allocator.release(block.mapped().first);
      }
      if (!after(place, stretch)) return;
    }
  }

  // A loader that reads ahead gets to the batch some marks later.
  bool is_possible(size_t stretch) const {
    while (stretch > 1 && process_.marks[stretch - 1].moment == Moment::after) --stretch;
    return stretch > 0 && process_.marks[stretch - 1].moment == Moment::possible;
  }

  using Live = std::unordered_map<int64_t, std::pair<int64_t, size_t>>;  // by block, its address and its event
  CachingAllocator allocator;
  Live live;

 private:
  const ProcessMemory& process_;
  int device_;
};

bool gets_by(const GpuHistory& gpu, int64_t capacity) {
  Simulation simulation(*gpu.process, gpu.device, capacity);
  simulation.play([&](size_t, size_t) { return !simulation.allocator.has_overflowed(); });
  return !simulation.allocator.has_overflowed();
}

// Fragmentation can make a larger capacity fail where a smaller one fits, so the given capacity is simulated too.
int64_t least_capacity(const GpuHistory& gpu, int64_t capacity) {
  int64_t low = gpu.peak();
  int64_t high = gpu.reserved;
  if (capacity > low && capacity < high) (gets_by(gpu, capacity) ? high : low) = capacity;
  while (high - low > high / 200) {
    const int64_t middle = (low + high) / 2;
    (gets_by(gpu, middle) ? high : low) = middle;
  }
  return high;
}

GpuHistory simulated(const ProcessMemory& process, int device, int64_t capacity) {
  GpuHistory gpu{&process, device, std::vector<Stretch>(process.marks.size() + 1)};
  Simulation simulation(process, device, 0);
  size_t reached = 0;
  int64_t held = 0;
  const auto reach = [&](size_t stretch) {
    while (reached < stretch) gpu.stretches[++reached] = {held, held, gpu.stretches[0].peak_event};
  };
  simulation.play([&](size_t place, size_t stretch) {
    reach(stretch);
    held = simulation.allocator.allocated();
    if (Stretch& now = gpu.stretches[stretch]; held > now.peak)
      std::tie(now.peak, now.peak_event) = std::pair(held, place);
    gpu.reserved = std::max(gpu.reserved, simulation.allocator.reserved());
    return true;
  });
  reach(process.marks.size());
  gpu.need = least_capacity(gpu, capacity);
  if (std::ranges::count(process.marks, Moment::possible, &MarkEntry::moment) == 0) return gpu;
  Simulation whole(process, device, 0);
  whole.play(
      [&](size_t, size_t stretch) {
        if (whole.is_possible(stretch)) gpu.possible = std::max(gpu.possible, whole.allocator.allocated());
        return true;
      },
      true);
  return gpu;
}

GpuHistory measured(const ProcessMemory& process, int device) {
  GpuHistory gpu{&process, device, {{}}};
  for (const MarkEntry& mark : process.marks) {
    const bool is_known = device < std::ssize(mark.peaks);
    gpu.stretches.back().peak = is_known ? mark.peaks[device] : 0;
    gpu.stretches.push_back({is_known ? mark.allocated[device] : 0});
    gpu.reserved = std::max(gpu.reserved, is_known ? mark.reserved[device] : 0);
  }
  gpu.need = gpu.peak();  // it has run, which is all that is known
  return gpu;
}

const OriginEntry& origin_of(const ProcessMemory& process, const MemoryEvent& event) {
  static const OriginEntry kUnknown;
  return event.origin > 0 && event.origin <= std::ssize(process.origins) ? process.origins[event.origin - 1] : kUnknown;
}

MemoryPart part_of(Use use, Worker worker) {
  switch (use) {
    case Use::weight:
      return MemoryPart::weights;
    case Use::gradient:
      return MemoryPart::gradients;
    case Use::optimizer_state:
      return MemoryPart::optimizer_state;
    case Use::reserve:
      return MemoryPart::cudnn_reserve;
    case Use::workspace:
      return MemoryPart::workspace;
    case Use::tensor:
      break;
  }
  return worker == Worker::optimizer ? MemoryPart::optimizer_temporaries
         : worker == Worker::wrapper ? MemoryPart::wrapper
                                     : MemoryPart::activations;
}

}  // namespace

int64_t GpuHistory::peak() const { return std::ranges::max(stretches, {}, &Stretch::peak).peak; }

std::vector<GpuHistory> histories_of(const MemoryRun& run, int64_t capacity) {
  std::vector<GpuHistory> gpus;
  for (const ProcessMemory& process : run.processes) {
    std::set<int> devices;
    for (const MemoryEvent& event : process.history) {
      if (event.kind == Kind::allocate) devices.insert(event.device);
    }
    for (const int device : devices) gpus.push_back(simulated(process, device, capacity));
    for (int device = 0; !process.marks.empty() && device < std::ssize(process.marks.back().peaks); ++device)
      gpus.push_back(measured(process, device));
  }
  std::erase_if(gpus, [](const GpuHistory& gpu) { return gpu.reserved == 0; });
  return gpus;
}

std::vector<int64_t> take_strays(std::vector<GpuHistory>& gpus, int gpus_of_node) {
  const std::vector<GpuHistory> all = std::exchange(gpus, {});
  const auto card = [&](const GpuHistory& gpu) { return std::pair(gpu.process->rank / gpus_of_node, gpu.device); };
  std::map<std::pair<int, int>, int64_t> strays;
  for (const GpuHistory& gpu : all) {
    const auto is_fuller = [&](const GpuHistory& other) { return other.reserved > gpu.reserved; };
    const auto is_own = [&](const GpuHistory& other) { return other.process == gpu.process && is_fuller(other); };
    const auto is_host = [&](const GpuHistory& other) { return card(other) == card(gpu) && is_fuller(other); };
    if (std::ranges::any_of(all, is_own) && std::ranges::any_of(all, is_host)) {
      strays[card(gpu)] += gpu.reserved;
    } else {
      gpus.push_back(gpu);
    }
  }
  std::vector<int64_t> bytes(gpus.size());
  std::ranges::transform(gpus, bytes.begin(), [&](const GpuHistory& gpu) { return strays[card(gpu)]; });
  return bytes;
}

Holdings holdings_at(const GpuHistory& gpu, size_t stretch) {
  const std::vector<MemoryEvent>& history = gpu.process->history;
  if (history.empty()) return {};
  size_t until = gpu.stretches[stretch].peak_event;
  if (gpu.stretches[stretch].peak == gpu.stretches[stretch].held && stretch > 0)
    until = std::clamp<size_t>(gpu.mark_of(stretch)->events, 1, history.size()) - 1;
  Simulation simulation(*gpu.process, gpu.device, 0);
  simulation.play([&](size_t place, size_t) { return place < until; });
  std::unordered_map<int64_t, Use> labels;
  for (const MemoryEvent& event : history) {
    if (event.kind == Kind::label) labels[event.block] = event.use;
  }
  Holdings holdings{.last = origin_of(*gpu.process, history[until]).site};
  std::map<Location, int64_t> lines;
  for (const auto& [block, entry] : simulation.live) {
    const MemoryEvent& event = history[entry.second];
    const OriginEntry& origin = origin_of(*gpu.process, event);
    const int64_t bytes = simulation.allocator.size_at(entry.first);
    holdings.parts[part_of(labels.contains(block) ? labels[block] : event.use, origin.worker)] += bytes;
    if (origin.inner.known()) lines[origin.inner] += bytes;
  }
  holdings.lines = {lines.begin(), lines.end()};
  std::ranges::stable_sort(holdings.lines, std::greater(), &std::pair<Location, int64_t>::second);
  return holdings;
}

std::vector<int64_t> curve_of(const GpuHistory& gpu, size_t stretch) {
  std::vector<int64_t> curve;
  Simulation simulation(*gpu.process, gpu.device, 0);
  simulation.play([&](size_t, size_t now) {
    if (now == stretch) curve.push_back(simulation.allocator.allocated());
    return now <= stretch;
  });
  return curve;
}

// Outside the model and its loss, such values only make metrics.
std::optional<Location> find_guess(const MemoryRun& run) {
  for (const ProcessMemory& process : run.processes) {
    for (const MemoryEvent& event : process.history) {
      const OriginEntry& origin = origin_of(process, event);
      if ((event.kind == Kind::guessed_shape && (origin.in_model || origin.has_gradients)) ||
          (event.kind == Kind::guessed_number && origin.in_model))
        return origin.inner;
    }
  }
  return std::nullopt;
}

}  // namespace dpcheck
