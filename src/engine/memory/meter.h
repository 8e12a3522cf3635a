// Reads the GPUs' allocators around each step of a trial.
#pragma once

#include "engine/tensors/record.h"
#include "protocol/observation.h"

namespace dpcheck {

class MemoryMeter {
 public:
  MemoryMeter(std::vector<c10::Device> devices, bool real_gpus);

  void begin_step();
  // One entry for each of the trial's GPUs. Where replicas share a card, each gets the whole card's figures.
  std::vector<DeviceMemory> end_step(const NamedTensors& parameters, const NamedTensors& buffers) const;

 private:
  std::vector<c10::Device> devices_;
  std::vector<int64_t> before_;  // what earlier trials have left
};

// Of a real GPU. It tells whether an obscure error may be a failed allocation.
CardMemory card_memory(c10::Device device);

// dpcheck's other workers need the card too. A small cache stays, since filling it again costs time.
void release_cached_memory() noexcept;

}  // namespace dpcheck
