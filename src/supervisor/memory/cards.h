// Common GPUs by their names.
#pragma once

#include <cstdint>
#include <string>

namespace dpcheck {

// Of a card, what the driver and one process's CUDA context take.
inline constexpr int64_t kContextBytes = int64_t{1} << 30U;

// What torch's allocator can get of it. Throws BadScenario, with the nearest name.
int64_t capacity_of_card(const std::string& name);

}  // namespace dpcheck
