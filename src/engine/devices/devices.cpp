#include "engine/devices/devices.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <filesystem>
#include <fstream>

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

std::string torch_version() {
  std::string python, torch;
  std::ifstream(engine_folder_of_worker() / "versions.txt") >> python >> torch;
  return torch;
}

void load_engine_library(const std::string& name) { load(engine_folder_of_worker() / name); }

void load_real_gpus() {
  if (std::getenv("DPCHECK_VIRTUAL_CARDS") != nullptr) {
    load_engine_library("libdpcheck_virtual_gpu.so");
    DPCHECK_IF_LOADED(dpcheck_virtual_gpu_play_cards)();
    return set_virtual_gpus(1);
  }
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

std::pair<std::string, std::string> virtual_card(int index) {
  return {DPCHECK_IF_LOADED(dpcheck_virtual_gpu_card_name)(index),
          DPCHECK_IF_LOADED(dpcheck_virtual_gpu_card_state)(index)};
}

std::pair<size_t, size_t> free_and_total_bytes(int device) {
  if (const auto free = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_free_bytes))
    return {free(device), DPCHECK_IF_LOADED(dpcheck_virtual_gpu_total_bytes)()};
  const c10::DeviceGuard there(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(device)));
  const auto ask = reinterpret_cast<int (*)(size_t*, size_t*)>(dlsym(RTLD_DEFAULT, "cudaMemGetInfo"));
  std::pair<size_t, size_t> bytes;
  TORCH_CHECK(ask != nullptr && ask(&bytes.first, &bytes.second) == 0, "CUDA does not tell the memory of GPU ", device);
  return bytes;
}

void limit_gpu_memory(int64_t bytes, const std::vector<int>& devices) {
  if (const auto limit = DPCHECK_IF_LOADED(dpcheck_virtual_gpu_set_capacity)) return limit(bytes);
  const auto limit = DPCHECK_IF_LOADED(dpcheck_cuda_limit_memory);
  if (limit == nullptr && bytes > 0)
    throw CannotCheck("--gpu-memory on real GPUs needs a build that found CUDA's headers");
  for (size_t i = 0; limit != nullptr && i < devices.size(); ++i) limit(bytes, devices[i]);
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

void synchronize(c10::Device device) {
  if (device.is_cuda()) c10::impl::VirtualGuardImpl(c10::kCUDA).synchronizeDevice(device.index());
}

bool are_usable(const std::vector<int>& devices) {
  try {
    for (const int index : devices) synchronize({c10::kCUDA, static_cast<c10::DeviceIndex>(index)});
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
