#include "virtual_gpu/devices.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <utility>

#include "virtual_gpu/cards.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;
using Clock = std::chrono::steady_clock;

std::atomic<DeviceIndex> count = 0;
std::atomic<c10::StreamId> last_stream = 0;
thread_local DeviceIndex current = 0;
thread_local std::array<c10::StreamId, max_devices> current_streams{};

Device indexed(Device device) { return device.has_index() ? device : current_device(); }

// Every kernel has finished when its call returns, so a stream is only a name and an event only a time.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }

  // Autograd asks once, and starts a thread for each device. Reporting a minimum lets the count grow later.
  DeviceIndex deviceCount() const noexcept override { return std::max<DeviceIndex>(count, 8); }

  Device getDevice() const override { return current_device(); }
  void setDevice(Device device) const override {
    // Autograd's spare threads select their device too, so an absent one is only rejected when it is used.
    TORCH_CHECK(device.index() < deviceCount(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  Device exchangeDevice(Device device) const override {
    const Device previous = current_device();
    set_current_device(device);
    return previous;
  }

  Stream getStream(Device device) const override {
    device = indexed(device);
    return Stream(Stream::UNSAFE, device, current_streams.at(device.index()));
  }
  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, indexed(device)); }
  Stream getNewStream(Device device, int /*priority*/) const override {
    return Stream(Stream::UNSAFE, existing_device(device), ++last_stream);
  }
  Stream getStreamFromGlobalPool(Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  Stream exchangeStream(Stream stream) const override {
    const Device device = indexed(stream.device());
    return Stream(Stream::UNSAFE, device, std::exchange(current_streams.at(device.index()), stream.id()));
  }
  bool queryStream(const Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const Stream& /*stream*/) const override {}
  void synchronizeDevice(DeviceIndex index) const override {
    if (plays_cards) use_card(indexed({c10::kCUDA, index}).index());
  }
  // Not marked `override`, because torch 2.11 has no such method.
  virtual bool isStreamCapturing(const Stream& /*stream*/) const { return false; }

  void record(void** event, const Stream& /*stream*/, DeviceIndex /*index*/, c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Clock::time_point;
    time_of(*event) = Clock::now();
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
  }
  void block(void* /*event*/, const Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}

 private:
  static Clock::time_point& time_of(void* event) { return *static_cast<Clock::time_point*>(event); }
};

}  // namespace

DeviceIndex device_count() { return count; }

void set_device_count(DeviceIndex new_count) {
  count = new_count;
  if (current >= new_count) current = 0;
}

Device current_device() { return {c10::kCUDA, current}; }

void set_current_device(Device device) { current = existing_device(device).index(); }

Device existing_device(Device device) {
  device = indexed(device);
  TORCH_CHECK(device.index() < count, "CUDA error: invalid device ordinal");
  return device;
}

void install_device_guard() { const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCUDA, new Guard); }

}  // namespace dpcheck::virtual_gpu
