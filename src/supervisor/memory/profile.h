// Where the memory of a scenario or a script goes.
#pragma once

#include <array>

#include "supervisor/workers/trial_runner.h"

namespace dpcheck {

enum class MemoryPart {
  weights,
  gradients,
  optimizer_state,
  optimizer_temporaries,
  wrapper,
  activations,
  cudnn_reserve,
  workspace,
  kept,
  other_ranks
};

struct MemoryParts {
  static constexpr size_t kCount = static_cast<size_t>(MemoryPart::other_ranks) + 1;
  std::array<int64_t, kCount> bytes{};

  int64_t& operator[](MemoryPart part) { return bytes.at(static_cast<size_t>(part)); }
  int64_t operator[](MemoryPart part) const { return bytes.at(static_cast<size_t>(part)); }
};

struct GpuPeak {
  int64_t peak = 0;
  MemoryParts parts;     // they add up to it, where they are known
  int64_t reserved = 0;  // 0 for a scenario
};

// What only a script's profile has.
struct JobProfile {
  std::string moment;  // of the peak
  int64_t reserved = 0;
  int64_t need = 0;  // see GpuHistory
  std::vector<std::pair<Location, int64_t>> lines;
  std::optional<Location> guess;  // see find_guess
  int64_t possible = 0;           // the peak, were the longest rows to meet in a batch
  int64_t growth = 0;             // in each batch
  std::vector<std::string> advice;
  std::vector<int64_t> step_curve;
  std::vector<std::pair<int64_t, int64_t>> epoch_curve;  // batches and their peaks
};

struct MemoryProfile {
  Trial trial;
  bool measured = false;
  std::vector<GpuPeak> devices;
  int64_t peak = 0;
  int worst_batch = 0;
  std::string worst_size;
  int64_t capacity = 0;  // 0: no limit
  bool fits = true;
  std::optional<int> most_rows;
  std::string neighbours;
  std::optional<JobProfile> job;
};

// Throws CannotCheck if the trial fails for any reason but memory.
MemoryProfile profile_memory(TrialRunner& runner, Trial trial);

}  // namespace dpcheck
