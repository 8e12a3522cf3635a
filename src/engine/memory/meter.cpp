#include "engine/memory/meter.h"

#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "engine/devices/devices.h"
#include "virtual_gpu/versions.h"

namespace dpcheck {
namespace {

c10::DeviceAllocator& gpu_allocator() { return *c10::getDeviceAllocator(c10::kCUDA); }

c10::CachingAllocator::Stat allocated_on(c10::Device device) {
  return gpu_allocator().getDeviceStats(device.index()).allocated_bytes.front();
}

int64_t bytes_in(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return 0;
  return tensor.is_sparse() ? bytes_in(tensor._values()) : tensor.numel() * tensor.element_size();
}

}  // namespace

MemoryMeter::MemoryMeter(std::vector<c10::Device> devices, bool real_gpus) : devices_(std::move(devices)) {
  if (real_gpus) at::globalContext().lazyInitDevice(c10::kCUDA);
  for (const c10::Device device : devices_) before_.push_back(real_gpus ? 0 : allocated_on(device).current);
}

void MemoryMeter::begin_step() {
  for (const c10::Device device : devices_) gpu_allocator().resetPeakStats(device.index());
}

std::vector<DeviceMemory> MemoryMeter::end_step(const NamedTensors& parameters, const NamedTensors& buffers) const {
  DeviceMemory model;
  for (const auto& [name, parameter] : parameters) {
    model.weights += bytes_in(parameter);
    model.gradients += bytes_in(parameter.grad());
  }
  for (const auto& [name, buffer] : buffers) model.weights += bytes_in(buffer);
  std::vector<DeviceMemory> devices;
  for (const c10::Device device : devices_) {
    const int64_t before = before_[devices.size()];
    DeviceMemory& used = devices.emplace_back(model);
    const c10::CachingAllocator::Stat allocated = allocated_on(device);
    used.peak = allocated.peak - before;
    used.held = allocated.current - before - (devices.size() == 1 ? model.gradients : 0);
    std::tie(used.reserve, used.workspace) = peak_reserve_and_workspace(device.index());
  }
  return devices;
}

void release_cached_memory() noexcept {
  constexpr int64_t kSmallCache = int64_t{128} << 20U;
  try {
    const c10::DeviceIndex current = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice().index();
    if (gpu_allocator().getDeviceStats(current).reserved_bytes.front().current > kSmallCache)
      gpu_allocator().emptyCache();
  } catch (const c10::Error&) {
    return;  // the context is ruined, and the worker is about to be replaced
  }
}

CardMemory card_memory(c10::Device device) {
  const auto [free, total] = memory_info(gpu_allocator(), device.index(), free_and_total_bytes);
  const int64_t own = gpu_allocator().getDeviceStats(device.index()).reserved_bytes.front().current;
  return {static_cast<int64_t>(total), static_cast<int64_t>(total - free) - own, device.index()};
}

}  // namespace dpcheck
