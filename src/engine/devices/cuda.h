// What only libdpcheck_cuda.so can do. Workers on real GPUs load it.
#pragma once

#include <cstdint>

extern "C" {
// 0 lifts the limit.
void dpcheck_cuda_limit_memory(int64_t bytes, int device);

// This thread's cudaStream_t on that GPU.
void* dpcheck_cuda_current_stream(int index);
}
