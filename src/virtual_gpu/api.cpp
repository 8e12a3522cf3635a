#include "virtual_gpu/api.h"

#include <c10/util/Exception.h>

#include <mutex>
#include <string>

#include "virtual_gpu/cards.h"
#include "virtual_gpu/devices.h"
#include "virtual_gpu/faults.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/hooks.h"
#include "virtual_gpu/host_weights.h"
#include "virtual_gpu/kernels.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/refusal.h"
#include "virtual_gpu/shapes_only.h"

namespace vg = dpcheck::virtual_gpu;

namespace {

bool in_range(int device) { return device >= 0 && device < vg::max_devices; }

vg::Usage usage_or_zero(int device) {
  return in_range(device) ? vg::usage(static_cast<c10::DeviceIndex>(device)) : vg::Usage{};
}

}  // namespace

void dpcheck_virtual_gpu_install(int count) {
  TORCH_CHECK_VALUE(in_range(count - 1), "the number of virtual GPUs must be 1 to ", vg::max_devices, ", not ", count);
  TORCH_CHECK(vg::hooks_are_ours(), "virtual GPUs must be loaded before LibTorch first looks for CUDA");
  if (!vg::plays_cards) vg::set_device_count(static_cast<c10::DeviceIndex>(count));
  static std::once_flag once;
  std::call_once(once, [] {
    vg::install_fault();
    vg::install_device_guard();
    vg::install_allocator();
    vg::install_kernels();
  });
}

int dpcheck_virtual_gpu_play_cards() {
  vg::set_device_count(static_cast<c10::DeviceIndex>(vg::read_cards()));
  return vg::device_count();
}

const char* dpcheck_virtual_gpu_card_name(int device) {
  return vg::card_name(static_cast<c10::DeviceIndex>(device)).c_str();
}

const char* dpcheck_virtual_gpu_card_state(int device) {
  return vg::card_state(static_cast<c10::DeviceIndex>(device)).c_str();
}

bool dpcheck_virtual_gpu_loaded_in_time() { return vg::hooks_are_ours(); }

const char* dpcheck_virtual_gpu_take_refusal() {
  thread_local std::string taken;
  taken = vg::take_refusal();
  return taken.empty() ? nullptr : taken.c_str();
}

void dpcheck_virtual_gpu_record_refusal(const char* feature) { vg::record_refusal(feature); }

void dpcheck_virtual_gpu_set_capacity(int64_t bytes) { vg::set_capacity(bytes); }

int64_t dpcheck_virtual_gpu_total_bytes() { return vg::total_bytes(); }
int64_t dpcheck_virtual_gpu_free_bytes(int device) { return vg::free_bytes(static_cast<c10::DeviceIndex>(device)); }

int64_t dpcheck_virtual_gpu_allocated_bytes(int device) { return usage_or_zero(device).current; }

int64_t dpcheck_virtual_gpu_peak_bytes(int device) { return usage_or_zero(device).peak; }

void dpcheck_virtual_gpu_reset_peak(int device) {
  if (in_range(device)) vg::reset_peak(static_cast<c10::DeviceIndex>(device));
}

int64_t dpcheck_virtual_gpu_peak_reserve_bytes(int device) { return usage_or_zero(device).reserve_at_peak; }

int64_t dpcheck_virtual_gpu_peak_workspace_bytes(int device) { return usage_or_zero(device).workspace_at_peak; }

void dpcheck_virtual_gpu_set_shapes_only(bool on) { vg::set_shapes_only(on); }

void dpcheck_virtual_gpu_start_history(int (*origin)()) {
  if (!vg::keeps_history()) vg::install_host_weights();
  vg::start_history(origin);
}

int64_t dpcheck_virtual_gpu_write_history(int descriptor) { return vg::write_history(descriptor); }

int dpcheck_virtual_gpu_count() { return vg::device_count(); }

int dpcheck_virtual_gpu_current_device() { return vg::current_device().index(); }

bool dpcheck_virtual_gpu_set_current_device(int device) {
  if (device < 0 || device >= vg::device_count()) return false;
  vg::set_current_device({c10::kCUDA, static_cast<c10::DeviceIndex>(device)});
  return true;
}
