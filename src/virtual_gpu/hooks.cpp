#include "virtual_gpu/hooks.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <memory>

#include "virtual_gpu/devices.h"
#include "virtual_gpu/generator.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/pinned.h"
#include "virtual_gpu/refusal.h"
#include "virtual_gpu/versions.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::DeviceIndex;

// compiledWithCuDNN() stays false, which keeps LibTorch's composite operators off cuDNN's entry points.
// cuDNN's restrictions are applied by the stand-ins instead.
class Hooks final : public at::CUDAHooksInterface {
 public:
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasCUDA() const override { return isAvailable(); }
  bool hasCuDNN() const override { return true; }
  bool hasCuSOLVER() const override { return true; }
  long versionCUDART() const override { return 12080; }
  long versionCuDNN() const override { return 91000; }
  long versionRuntimeCuDNN() const DPCHECK_OVERRIDE_SINCE_2_10 { return versionCuDNN(); }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
  std::string showConfig() const override { return "  - CUDA: dpcheck's virtual GPUs\n"; }

  const at::cuda::NVRTC& nvrtc() const override { refuse("CUDA kernels compiled at run time (NVRTC)"); }

  // No plan is ever cached.
  int64_t cuFFTGetPlanCacheMaxSize(DeviceIndex /*device*/) const override { return 0; }
  int64_t cuFFTGetPlanCacheSize(DeviceIndex /*device*/) const override { return 0; }
  void cuFFTSetPlanCacheMaxSize(DeviceIndex /*device*/, int64_t /*size*/) const override {}
  void cuFFTClearPlanCache(DeviceIndex /*device*/) const override {}

  DeviceIndex deviceCount() const override { return device_count(); }
  int getNumGPUs() const override { return device_count(); }
  bool hasPrimaryContext(DeviceIndex device) const override { return device < device_count(); }
  void deviceSynchronize(DeviceIndex /*device*/) const override {}

  DeviceIndex current_device() const override { return virtual_gpu::current_device().index(); }
  DeviceIndex getCurrentDevice() const override { return current_device(); }
  void setCurrentDevice(DeviceIndex device) const override { set_current_device({c10::kCUDA, device}); }
  DeviceIndex exchangeDevice(DeviceIndex device) const override {
    const DeviceIndex previous = current_device();
    setCurrentDevice(device);
    return previous;
  }
  DeviceIndex maybeExchangeDevice(DeviceIndex device) const override { return exchangeDevice(device); }

  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }

  const at::Generator& getDefaultGenerator(DeviceIndex device) const override { return default_generator(device); }
  at::Generator getNewGenerator(DeviceIndex device) const override { return new_generator(device); }
};

[[gnu::constructor]] void claim_hooks() {
  // libtorch_cuda may register after us. The registry would then print that it skipped those hooks, and only its
  // constructor can turn that off.
  auto* registry = at::CUDAHooksRegistry();
  std::destroy_at(registry);
  std::construct_at(registry, /*warning=*/false);
  registry->Register(
      "CUDAHooks", [](at::CUDAHooksArgs /*arguments*/) { return std::make_unique<Hooks>(); }, c10::REGISTRY_PREFERRED);
}

}  // namespace

bool hooks_are_ours() { return dynamic_cast<const Hooks*>(&at::detail::getCUDAHooks()) != nullptr; }

}  // namespace dpcheck::virtual_gpu
