// Virtual GPUs: cuda:0..N-1 in host memory, under LibTorch's own CUDA dispatch key. See docs/virtual-gpus.md.
//
// Loading this library claims LibTorch's CUDA hooks, which LibTorch looks up only once. So load it, with RTLD_GLOBAL,
// before `import torch` or any question about CUDA. None of this can be undone.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// The first call installs `count` devices, 1 to 64; later calls only change their number. It starts no thread, so the
/// process may fork afterwards. A count above 8 must be set before the first backward pass, which fixes the number of
/// autograd's threads. Throws if the count is out of range or the library was loaded too late.
void dpcheck_virtual_gpu_install(int count);

/// For dpcheck's tests: the devices answer as the cards of DPCHECK_VIRTUAL_CARDS, and install() keeps to their number,
/// which this returns. The other two give a card's file name and state.
int dpcheck_virtual_gpu_play_cards();
const char* dpcheck_virtual_gpu_card_name(int device);
const char* dpcheck_virtual_gpu_card_state(int device);

/// Whether the library was loaded in time for install() to succeed.
bool dpcheck_virtual_gpu_loaded_in_time();

/// The last feature that virtual GPUs could not provide since the previous call, or nullptr. Such a failure is never
/// the model's fault. The text lasts until this thread's next call.
const char* dpcheck_virtual_gpu_take_refusal();

/// Records a refusal made outside this library. The caller raises the error.
void dpcheck_virtual_gpu_record_refusal(const char* feature);

/// The size of each device; past it, allocations throw c10::OutOfMemoryError. 0 means no limit.
void dpcheck_virtual_gpu_set_capacity(int64_t bytes);

/// The size that each device reports: its capacity, or a nominal 80 GiB where there is no limit.
int64_t dpcheck_virtual_gpu_total_bytes();
int64_t dpcheck_virtual_gpu_free_bytes(int device);

/// Bytes held by a device's tensors, now and at most since the last reset. 0 for an index outside 0..63.
int64_t dpcheck_virtual_gpu_allocated_bytes(int device);
int64_t dpcheck_virtual_gpu_peak_bytes(int device);
void dpcheck_virtual_gpu_reset_peak(int device);

/// How much of that peak was cuDNN's reserve, which lasts until backward, and its workspace.
int64_t dpcheck_virtual_gpu_peak_reserve_bytes(int device);
int64_t dpcheck_virtual_gpu_peak_workspace_bytes(int device);

/// While on, large floating-point results are neither computed nor backed by memory, and are still counted.
void dpcheck_virtual_gpu_set_shapes_only(bool on);

/// See Note [Predicting memory]. `origin` numbers the code that is at work. Writing moves the events so far to the
/// file, and returns their count, or -1.
void dpcheck_virtual_gpu_start_history(int (*origin)());
int64_t dpcheck_virtual_gpu_write_history(int descriptor);

int dpcheck_virtual_gpu_count();

/// This thread's current device. Setting it returns false, and changes nothing, if there is no such device.
int dpcheck_virtual_gpu_current_device();
bool dpcheck_virtual_gpu_set_current_device(int device);
}
#pragma GCC visibility pop
