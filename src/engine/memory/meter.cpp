#include "engine/memory/meter.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "engine/devices/devices.h"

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

MemoryMeter::MemoryMeter(const Session& session) : session_(session) {
  if (session.device.is_cpu()) return;
  if (!session.on_host()) at::globalContext().lazyInitDevice(c10::kCUDA);
  for (const c10::Device device : session.replica_devices())
    before_.push_back(session.on_host() ? allocated_on(device).current : 0);
}

void MemoryMeter::begin_step() {
  for (const c10::Device device : session_.replica_devices()) gpu_allocator().resetPeakStats(device.index());
}

std::vector<DeviceMemory> MemoryMeter::end_step() const {
  DeviceMemory model;
  for (const auto& [name, parameter] : session_.model->parameters()) {
    model.weights += bytes_in(parameter);
    model.gradients += bytes_in(parameter.grad());
  }
  for (const auto& [name, buffer] : session_.model->buffers()) model.weights += bytes_in(buffer);
  std::vector<DeviceMemory> devices;
  for (const c10::Device device : session_.replica_devices()) {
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

CardMemory card_memory(const Session& session) {
  if (session.on_host()) return {};
  const auto [free, total] = gpu_allocator().getMemoryInfo(session.device.index());
  const int64_t own = gpu_allocator().getDeviceStats(session.device.index()).reserved_bytes.front().current;
  return {static_cast<int64_t>(total), static_cast<int64_t>(total - free) - own};
}

}  // namespace dpcheck
