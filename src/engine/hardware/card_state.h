// What a card has recorded about itself. NVML is only read.
#pragma once

#include <optional>

#include "protocol/hardware.h"

namespace dpcheck {

// Each is empty if the card does not tell.
struct CardState {
  std::optional<uint64_t> corrected_errors;  // of ECC, since the driver was loaded
  std::optional<uint64_t> uncorrected_errors;
  std::optional<uint64_t> retired;  // pages, or rows on newer cards
  bool retirement_pending = false;
  bool retirement_failed = false;
  std::optional<uint64_t> throttling;  // NVML's mask of reasons
};

CardState read_card_state(const std::string& uuid);
HardwareTest judge_card_state(const CardState& state, int device);

// Such as "570.86.15", or empty.
std::string driver_release();

}  // namespace dpcheck
