#include "engine/devices/devices.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <filesystem>

#include "engine/devices/cuda.h"
#include "protocol/request.h"
#include "virtual_gpu/api.h"

// The libraries behind these functions are loaded by choice, so the engine does not link them.
#define DPCHECK_IF_LOADED(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_DEFAULT, #function))

namespace dpcheck {

namespace {

std::filesystem::path folder_of(void* function) {
  Dl_info library{};
  dladdr(function, &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

void load(const std::filesystem::path& library) {
  if (dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw CannotCheck(dlerror());
}

}  // namespace

std::filesystem::path engine_folder_of_worker() { return folder_of(reinterpret_cast<void*>(&folder_of)); }

void load_engine_library(const std::string& name) { load(engine_folder_of_worker() / name); }

void load_real_gpus() {
  const auto torch_folder = folder_of(reinterpret_cast<void*>(&at::globalContext));
  for (const auto& library : {torch_folder / "libtorch_cuda.so", engine_folder_of_worker() / "libdpcheck_cuda.so"}) {
    if (std::filesystem::exists(library)) load(library);
  }
  // If this one is missing or does not load, comparisons only take longer.
  dlopen((engine_folder_of_worker() / "libdpcheck_kernel.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
}

bool has_virtual_gpus() { return DPCHECK_IF_LOADED(dpcheck_virtual_gpu_install) != nullptr; }

void set_virtual_gpus(int count) { DPCHECK_IF_LOADED(dpcheck_virtual_gpu_install)(count); }

std::string take_virtual_refusal() {
  const auto take = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_take_refusal);
  const char* refused = take != nullptr ? take() : nullptr;
  return refused != nullptr ? refused : "";
}

void limit_gpu_memory(int64_t bytes) {
  if (const auto limit = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_set_capacity)) return limit(bytes);
  if (const auto limit = DPCHECK_IF_LOADED(dpcheck_cuda_limit_memory)) return limit(bytes);
  if (bytes > 0) throw CannotCheck("--gpu-memory on real GPUs needs a build that found CUDA's headers");
}

void set_shapes_only(bool on) {
  if (const auto set = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_set_shapes_only)) set(on);
}

std::pair<int64_t, int64_t> peak_reserve_and_workspace(int device) {
  const auto reserve = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_peak_reserve_bytes);
  const auto workspace = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_peak_workspace_bytes);
  if (reserve == nullptr || workspace == nullptr) return {};
  return {reserve(device), workspace(device)};
}

std::vector<Gpu> list_gpus() {
  std::vector<Gpu> gpus(at::getNumGPUs());
  const auto describe = DPCHECK_IF_LOADED(dpcheck_cuda_describe);
  for (size_t index = 0; index < gpus.size(); ++index) {
    try {
      at::ones({1}, at::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(index))).add_(1).item();
      gpus[index].name = "GPU";
      if (describe != nullptr) describe(static_cast<int>(index), gpus[index]);
    } catch (const c10::Error& error) {
      throw CannotCheck("GPU " + std::to_string(index) + " cannot be used: " + error.what_without_backtrace());
    }
  }
  return gpus;
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) c10::impl::VirtualGuardImpl(c10::kCUDA).synchronizeDevice(device.index());
}

bool is_usable(c10::Device device) {
  try {
    synchronize(device);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

Failure failure_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  Failure failure{.message = torch_error != nullptr ? torch_error->what_without_backtrace() : error.what()};
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) failure.kind = Failure::Kind::out_of_memory;
  return failure;
}

}  // namespace dpcheck
