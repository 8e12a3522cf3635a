// Patterns in host memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "protocol/hardware.h"

namespace dpcheck {

using Words = std::span<uint64_t>;

// Each word depends on its place, so that two addresses which share a cell are noticed.
void write_pattern(Words words, uint64_t seed);

int64_t count_differences(Words one, Words other);

// Has every bit hold a 0 and a 1. `meanwhile` runs between each writing and its reading.
HardwareTest probe_words(HardwareTest test, Words words, uint64_t seed, const std::function<void()>& meanwhile = [] {});

}  // namespace dpcheck
