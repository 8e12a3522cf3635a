#include "engine/hardware/patterns.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/hardware/outcomes.h"

namespace dpcheck {
namespace {

uint64_t pattern_word(uint64_t place, uint64_t seed) {
  const uint64_t mixed = (place + 1 + seed * 0xD1B54A32D192ED03) * 0x9E3779B97F4A7C15;
  return mixed ^ (mixed >> 29U);
}

}  // namespace

void write_pattern(Words words, uint64_t seed) {
  for (size_t place = 0; place < words.size(); ++place) words[place] = pattern_word(place, seed);
}

int64_t count_differences(Words one, Words other) {
  if (std::ranges::equal(one, other)) return 0;
  int64_t count = 0;
  for (size_t place = 0; place < one.size(); ++place) count += one[place] != other[place] ? 1 : 0;
  return count;
}

HardwareTest probe_words(HardwareTest test, Words words, uint64_t seed, const std::function<void()>& meanwhile) {
  // Or the compiler could answer from what it knows was written.
  volatile uint64_t* const cells = words.data();
  const std::string size = binary_size(static_cast<int64_t>(words.size_bytes()));
  for (const uint64_t inversion : {uint64_t{0}, ~uint64_t{0}}) {
    for (size_t place = 0; place < words.size(); ++place) cells[place] = pattern_word(place, seed) ^ inversion;
    meanwhile();
    for (size_t place = 0; place < words.size(); ++place) {
      if (const uint64_t changed = cells[place] ^ pattern_word(place, seed) ^ inversion; changed != 0) {
        return blame_host(std::move(test), fmt::format("bits {:#x} changed at byte {} of {}, with no GPU involved",
                                                       changed, place * sizeof(uint64_t), size));
      }
    }
  }
  return ended(std::move(test), HardwareTest::Status::ok, "a pattern and its inverse in " + size);
}

}  // namespace dpcheck
