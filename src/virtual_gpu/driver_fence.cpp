// Note [Driver fence]
// Native CUDA code can be reached without the dispatcher: through an extension's pybind11 function, or through a
// composite operator that jumps straight to a device kernel. It would hand host addresses to a real GPU, or fail with
// an error that looks like the model's. All such code first asks libc10_cuda for a device or a stream. This library is
// loaded globally and earlier, so the dynamic linker binds those questions to the definitions below.
//
// They are declared by hand because libc10_cuda's headers need the CUDA toolkit. Return types are no part of a symbol's
// name, and these functions do not return.
#include <c10/core/Device.h>

#include "virtual_gpu/refusal.h"

namespace {

[[noreturn]] void stop() { dpcheck::virtual_gpu::refuse("native CUDA code (a custom kernel or a direct CUDA call)"); }

}  // namespace

#pragma GCC visibility push(default)
namespace c10::cuda {

// Reports no real devices. The original function would start the CUDA driver to count them.
DeviceIndex device_count() noexcept { return 0; }

void device_count_ensure_non_zero() { stop(); }
void current_device() { stop(); }
void GetDevice(DeviceIndex* /*device*/) { stop(); }
void ExchangeDevice(DeviceIndex /*device*/) { stop(); }
void getCurrentCUDAStream(DeviceIndex /*device*/) { stop(); }
void getDefaultCUDAStream(DeviceIndex /*device*/) { stop(); }

}  // namespace c10::cuda
#pragma GCC visibility pop
