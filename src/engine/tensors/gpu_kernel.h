// libdpcheck_kernel.so. It knows nothing of torch and has its own CUDA runtime, so any nvcc will do for any torch.
#pragma once

#include "engine/tensors/error_sums.h"

namespace dpcheck {

enum class KernelDtype { float64, float32, float16, bfloat16 };

// Dimensions run from the innermost to the outermost.
struct KernelInput {
  static constexpr int kMostDimensions = 16;

  struct Operand {
    const char* start;
    KernelDtype dtype;
    int64_t byte_strides[kMostDimensions];
  };

  Operand reference;
  Operand candidate;
  int64_t sizes[kMostDimensions];
  int dimensions;
  int64_t count;
};

}  // namespace dpcheck

// Runs on the stream and waits for it. False if the kernel cannot run there.
extern "C" bool dpcheck_kernel_error_sums(const dpcheck::KernelInput& input, int device, void* stream,
                                          dpcheck::ErrorSums& sums);
