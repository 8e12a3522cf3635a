// What differs between the versions of LibTorch. For Python's names, see virtual_gpu/_overrides.py.
#pragma once

#include <torch/version.h>

#if TORCH_VERSION_MAJOR != 2 || TORCH_VERSION_MINOR < 9
#error "dpcheck needs torch 2.9 or a later 2.x: older ones tell nothing of a device's memory without CUDA's headers"
#endif

// Marks a method that overrides from 2.10 on, and that nothing calls before.
#if TORCH_VERSION_MINOR >= 10
#define DPCHECK_OVERRIDE_SINCE_2_10 override
#else
#define DPCHECK_OVERRIDE_SINCE_2_10
#endif

namespace dpcheck {

// 2.11 casts an RNN to float16 even under a bfloat16 autocast; 2.16 does not.
inline constexpr bool kCudnnAutocastIsHalf = TORCH_VERSION_MINOR <= 11;

// Free and total bytes. Before 2.10 an allocator cannot tell them, and `otherwise` is asked.
template <class Allocator, class Otherwise>
auto memory_info(Allocator& allocator, int device, const Otherwise& otherwise) {
  if constexpr (requires { allocator.getMemoryInfo(device); }) {
    return allocator.getMemoryInfo(device);
  } else {
    return otherwise(device);
  }
}

}  // namespace dpcheck
