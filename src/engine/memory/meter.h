// Reads the GPUs' allocators around each step of a trial.
#pragma once

#include "engine/run/session.h"

namespace dpcheck {

class MemoryMeter {
 public:
  explicit MemoryMeter(const Session& session);

  void begin_step();
  // One entry for each of the trial's GPUs. Where replicas share a card, each gets the whole card's figures.
  std::vector<DeviceMemory> end_step() const;

 private:
  const Session& session_;
  std::vector<int64_t> before_;  // what earlier trials have left
};

// For an error that may be a failed allocation in disguise. Zeros on virtual GPUs.
CardMemory card_memory(const Session& session);

// dpcheck's other workers need the card too. A small cache stays, since filling it again costs time.
void release_cached_memory() noexcept;

}  // namespace dpcheck
