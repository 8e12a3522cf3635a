// Random generators of virtual devices. As in CUDA, their whole state is a seed and an offset.
#pragma once

#include <ATen/core/Generator.h>

namespace dpcheck::virtual_gpu {

/// A negative index means the current device.
const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);

/// A CPU generator for one kernel's draws, determined by the state of `generator`, which it advances.
at::Generator draw_host_generator(const at::Generator& generator);

}  // namespace dpcheck::virtual_gpu
