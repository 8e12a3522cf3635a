// Each thread sums a fixed share of the entries in float64, each block merges its threads in a fixed order, and the
// host merges the blocks. There are no atomics, so a card always gives the same answer.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <mutex>

#include "engine/tensors/gpu_kernel.h"

namespace dpcheck {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerProcessor = 4;
constexpr int kMostBlocks = 2048;
constexpr int kLoadBytes = 16;
constexpr int kLoadsInFlight = 2;

__device__ double widen(double entry) { return entry; }
__device__ double widen(float entry) { return entry; }
__device__ double widen(__half entry) { return __half2float(entry); }
__device__ double widen(__nv_bfloat16 entry) { return __bfloat162float(entry); }

__device__ double entry_at(const KernelInput::Operand& operand, int64_t byte) {
  const char* place = operand.start + byte;
  if (operand.dtype == KernelDtype::float64) return *reinterpret_cast<const double*>(place);
  if (operand.dtype == KernelDtype::float32) return *reinterpret_cast<const float*>(place);
  if (operand.dtype == KernelDtype::float16) return widen(*reinterpret_cast<const __half*>(place));
  return widen(*reinterpret_cast<const __nv_bfloat16*>(place));
}

__device__ void add_pair(ErrorSums& sums, double wanted, double got) {
  if (are_in_range(wanted, got)) {
    const double error = got - wanted;
    sums.norm_squares += wanted * wanted;
    sums.norm_max = larger(sums.norm_max, fabs(wanted));
    sums.error_squares += error * error;
    sums.error_max = larger(sums.error_max, fabs(error));
  } else {
    sums.reference_nans += wanted != wanted;
    sums.unmatched += !are_alike_beyond_range(wanted, got);
  }
}

__device__ void merge_block(const ErrorSums& own, ErrorSums* of_blocks) {
  // Shared variables may have no initialisers, which ErrorSums has.
  __shared__ double storage[kThreads * sizeof(ErrorSums) / sizeof(double)];
  auto* of_threads = reinterpret_cast<ErrorSums*>(storage);
  of_threads[threadIdx.x] = own;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) of_threads[threadIdx.x].merge(of_threads[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = of_threads[0];
}

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ int64_t thread_count() { return int64_t{gridDim.x} * kThreads; }

// The entries that one vector instruction loads.
template <class Entry, int kWidth>
struct alignas(sizeof(Entry) * kWidth) Pack {
  Entry entries[kWidth];
};

template <class Reference, class Candidate>
__global__ __launch_bounds__(kThreads, kBlocksPerProcessor) void sum_packed(KernelInput input, ErrorSums* of_blocks) {
  constexpr int kWidth = kLoadBytes / sizeof(Reference);
  const auto* reference = reinterpret_cast<const Pack<Reference, kWidth>*>(input.reference.start);
  const auto* candidate = reinterpret_cast<const Pack<Candidate, kWidth>*>(input.candidate.start);
  const int64_t rounds = input.count / (kWidth * kLoadsInFlight * kThreads);
  ErrorSums sums;
  for (int64_t round = blockIdx.x; round < rounds; round += gridDim.x) {
    Pack<Reference, kWidth> wanted[kLoadsInFlight];
    Pack<Candidate, kWidth> got[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int64_t pack = (round * kLoadsInFlight + load) * kThreads + threadIdx.x;
      wanted[load] = reference[pack];
      got[load] = candidate[pack];
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) add_pair(sums, widen(wanted[load].entries[i]), widen(got[load].entries[i]));
    }
  }
  for (int64_t i = rounds * kWidth * kLoadsInFlight * kThreads + thread_index(); i < input.count; i += thread_count()) {
    add_pair(sums, widen(reinterpret_cast<const Reference*>(reference)[i]),
             widen(reinterpret_cast<const Candidate*>(candidate)[i]));
  }
  merge_block(sums, of_blocks);
}

// For any layout, offset and pair of dtypes.
__global__ __launch_bounds__(kThreads) void sum_strided(KernelInput input, ErrorSums* of_blocks) {
  const int outermost = input.dimensions - 1;
  ErrorSums sums;
  for (int64_t i = thread_index(); i < input.count; i += thread_count()) {
    int64_t rest = i;
    int64_t in_reference = 0;
    int64_t in_candidate = 0;
    for (int axis = 0; axis <= outermost; ++axis) {
      const int64_t outer = axis == outermost ? 0 : rest / input.sizes[axis];
      const int64_t index = rest - outer * input.sizes[axis];
      in_reference += index * input.reference.byte_strides[axis];
      in_candidate += index * input.candidate.byte_strides[axis];
      rest = outer;
    }
    add_pair(sums, entry_at(input.reference, in_reference), entry_at(input.candidate, in_candidate));
  }
  merge_block(sums, of_blocks);
}

using Kernel = void (*)(KernelInput, ErrorSums*);

template <class Reference, class Candidate>
Kernel packed_if_possible(const KernelInput& input) {
  const auto is_packed = [](const KernelInput::Operand& operand, int64_t entry_bytes) {
    const int64_t pack_bytes = entry_bytes * kLoadBytes / sizeof(Reference);
    return operand.byte_strides[0] == entry_bytes && reinterpret_cast<uintptr_t>(operand.start) % pack_bytes == 0;
  };
  const bool possible = input.dimensions == 1 && is_packed(input.reference, sizeof(Reference)) &&
                        is_packed(input.candidate, sizeof(Candidate));
  return possible ? sum_packed<Reference, Candidate> : sum_strided;
}

template <class Candidate>
Kernel choose_by_reference(const KernelInput& input) {
  if (input.reference.dtype == KernelDtype::float64) return packed_if_possible<double, Candidate>(input);
  if (input.reference.dtype == input.candidate.dtype) return packed_if_possible<Candidate, Candidate>(input);
  return sum_strided;
}

Kernel choose_kernel(const KernelInput& input) {
  if (input.candidate.dtype == KernelDtype::float64) return choose_by_reference<double>(input);
  if (input.candidate.dtype == KernelDtype::float32) return choose_by_reference<float>(input);
  if (input.candidate.dtype == KernelDtype::float16) return choose_by_reference<__half>(input);
  return choose_by_reference<__nv_bfloat16>(input);
}

bool run_kernel(KernelInput input, int device, cudaStream_t stream, ErrorSums& sums) {
  // Blocks write straight into this pinned host memory, which spares a copy and leaves the GPU's memory to the model.
  static ErrorSums* of_blocks = nullptr;
  static std::mutex in_use;
  const std::lock_guard<std::mutex> lock(in_use);

  int processors = 0;
  if (cudaSetDevice(device) != cudaSuccess ||
      cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device) != cudaSuccess) {
    return false;
  }
  if (of_blocks == nullptr && cudaHostAlloc(&of_blocks, kMostBlocks * sizeof(ErrorSums),
                                            cudaHostAllocPortable | cudaHostAllocMapped) != cudaSuccess) {
    of_blocks = nullptr;
    return false;
  }
  const auto blocks = static_cast<unsigned>(
      std::min<int64_t>({1 + input.count / kThreads, processors * kBlocksPerProcessor, kMostBlocks}));
  void* arguments[] = {&input, &of_blocks};
  if (cudaLaunchKernel(choose_kernel(input), blocks, kThreads, arguments, 0, stream) != cudaSuccess ||
      cudaStreamSynchronize(stream) != cudaSuccess) {
    return false;
  }
  sums = {};
  for (unsigned block = 0; block < blocks; ++block) sums.merge(of_blocks[block]);
  return true;
}

}  // namespace
}  // namespace dpcheck

bool dpcheck_kernel_error_sums(const dpcheck::KernelInput& input, int device, void* stream, dpcheck::ErrorSums& sums) {
  return dpcheck::run_kernel(input, device, static_cast<cudaStream_t>(stream), sums);
}
