// The history of a process's GPU memory, as virtual GPUs write it: see Note [Predicting memory].
#pragma once

#include <cstdint>

namespace dpcheck {

// What a block is used for. `reserve` is cuDNN's, and lasts until backward.
enum class Use : uint8_t { tensor, reserve, workspace, weight, gradient, optimizer_state };

struct MemoryEvent {
  enum class Kind : uint8_t {
    allocate,
    release,
    label,          // the block's `use` has become known
    guessed_shape,  // a result's shape depends on values that were not computed
    guessed_number  // the host has read such a whole number
  };
  int64_t block = 0;
  int64_t bytes = 0;
  int32_t stream = 0;
  int32_t origin = 0;  // the number that Python gives the code at work, or 0
  Kind kind = Kind::allocate;
  Use use = Use::tensor;
  int8_t device = 0;
};

}  // namespace dpcheck
