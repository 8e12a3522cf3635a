// Virtual GPUs that answer in place of real cards, to test what dpcheck does on a box of several. The folder
// DPCHECK_VIRTUAL_CARDS has a file for each card, with its state: see docs/contributing.md.
#pragma once

#include <c10/core/Device.h>

#include <string>

namespace dpcheck::virtual_gpu {

inline bool plays_cards = false;

/// Returns how many of the cards are visible.
int read_cards();
const std::string& card_name(c10::DeviceIndex device);
const std::string& card_state(c10::DeviceIndex device);

/// Makes a context on the card, or fails as CUDA would.
void use_card(c10::DeviceIndex device);
/// What a kernel's assert does: every later use of that card fails.
[[noreturn]] void poison_card(c10::DeviceIndex device);
/// What another process holds of it.
int64_t foreign_bytes(c10::DeviceIndex device);

}  // namespace dpcheck::virtual_gpu
