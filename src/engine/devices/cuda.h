// What only libdpcheck_cuda.so can do. Workers on real GPUs load it.
#pragma once

#include "protocol/source.h"

extern "C" {
void dpcheck_cuda_describe(int index, dpcheck::Gpu& gpu);

// 0 lifts the limit.
void dpcheck_cuda_limit_memory(int64_t bytes);

// This thread's cudaStream_t on that GPU.
void* dpcheck_cuda_current_stream(int index);
}
