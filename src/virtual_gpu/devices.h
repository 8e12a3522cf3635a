// How many devices there are, which one each thread is on, and their streams and events.
#pragma once

#include <c10/core/Device.h>

namespace dpcheck::virtual_gpu {

inline constexpr int max_devices = 64;

c10::DeviceIndex device_count();
void set_device_count(c10::DeviceIndex count);

c10::Device current_device();
void set_current_device(c10::Device device);

/// `device` with its index filled in. Throws CUDA's own error if there is no such device.
c10::Device existing_device(c10::Device device);

/// Makes c10::DeviceGuard, c10::Stream and c10::Event work on virtual devices.
void install_device_guard();

}  // namespace dpcheck::virtual_gpu
