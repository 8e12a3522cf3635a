// What one GPU of a script holds between the marks of its run, simulated from its history or as it was measured.
#pragma once

#include "supervisor/memory/process_memory.h"
#include "supervisor/memory/profile.h"

namespace dpcheck {

// The first is the set-up, and each other begins at a mark.
struct Stretch {
  int64_t held = 0;  // at its beginning
  int64_t peak = 0;
  size_t peak_event = 0;
};

struct GpuHistory {
  const ProcessMemory* process = nullptr;
  int device = 0;
  std::vector<Stretch> stretches;
  int64_t reserved = 0;
  int64_t need = 0;      // the least capacity at which the allocator gets by
  int64_t possible = 0;  // the peak of the batch that a shuffle may bring, which counts for nothing else

  int64_t peak() const;
  // Null for the set-up.
  const MarkEntry* mark_of(size_t stretch) const { return stretch > 0 ? &process->marks.at(stretch - 1) : nullptr; }
};

// One for each GPU that the run has used. A `capacity` of 0 is none.
std::vector<GpuHistory> histories_of(const MemoryRun& run, int64_t capacity);

// A rank may also put tensors on another rank's GPU, as `torch.load` does without `map_location`. Removes those
// histories, and returns what they reserve of each GPU that is left.
std::vector<int64_t> take_strays(std::vector<GpuHistory>& gpus, int gpus_of_node);

// What is alive at a stretch's peak, and the user's line that reaches it.
struct Holdings {
  MemoryParts parts{};
  std::vector<std::pair<Location, int64_t>> lines;  // the largest first
  Location last;
};
Holdings holdings_at(const GpuHistory& gpu, size_t stretch);

// The bytes after each of a stretch's events.
std::vector<int64_t> curve_of(const GpuHistory& gpu, size_t stretch);

// The first line whose shapes may depend on values that were not computed.
std::optional<Location> find_guess(const MemoryRun& run);

}  // namespace dpcheck
