#include "engine/devices/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

void dpcheck_cuda_describe(int index, dpcheck::Gpu& gpu) {
  const cudaDeviceProp* properties = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  gpu = {properties->name, static_cast<int64_t>(properties->totalGlobalMem)};
}

void dpcheck_cuda_limit_memory(int64_t bytes) {
  static bool limited = false;
  if (!std::exchange(limited, bytes > 0) && bytes == 0) return;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
    const auto total = static_cast<double>(at::cuda::getDeviceProperties(index)->totalGlobalMem);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(
        bytes > 0 ? std::min(1.0, static_cast<double>(bytes) / total) : 1.0, index);
  }
}

void* dpcheck_cuda_current_stream(int index) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(index)).stream();
}
