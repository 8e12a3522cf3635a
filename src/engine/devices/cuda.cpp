#include "engine/devices/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <map>

void dpcheck_cuda_limit_memory(int64_t bytes, int device) {
  static std::map<int, bool> limited;
  if (!std::exchange(limited[device], bytes > 0) && bytes == 0) return;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const auto index = static_cast<c10::DeviceIndex>(device);
  const auto total = static_cast<double>(at::cuda::getDeviceProperties(index)->totalGlobalMem);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(
      bytes > 0 ? std::min(1.0, static_cast<double>(bytes) / total) : 1.0, index);
}

void* dpcheck_cuda_current_stream(int index) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(index)).stream();
}
