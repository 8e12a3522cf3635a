// What the processes of a memory run have left in its folder.
#pragma once

#include <optional>

#include "protocol/allocation.h"
#include "supervisor/input/rank_journal.h"

namespace dpcheck {

#include "memory_types.inc"

struct ProcessMemory : MemoryJournal {
  int rank = 0;
  std::vector<MemoryEvent> history;  // of a prediction
};

struct MemoryRun {
  std::vector<ProcessMemory> processes;  // by rank
  std::optional<OutcomeEntry> failure;
  bool has_ended = false;  // by itself
};

// A failure counts unless a loop that trains has been gone through.
bool has_failed_early(const MemoryRun& run);

// These throw CannotCheck.
void write_settings(const std::filesystem::path& folder, const MemorySettings& settings);
MemoryRun read_memory_run(const std::filesystem::path& folder, int status);

}  // namespace dpcheck
