#include "engine/run/trial_settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <random>

#include "engine/devices/devices.h"
#include "engine/memory/meter.h"
#include "os/host.h"

namespace dpcheck {

TrialSettings::TrialSettings(const Trial& trial, const RankPlacement& placement, int64_t gpu_memory)
    : cudnn_(at::globalContext().userEnabledCuDNN()), on_real_gpus_(is_real(trial.devices)) {
  const int side_by_side = placement.sharers * (trial.wrapping == Wrapping::whole ? 1 : trial.gpus);
  at::set_num_threads(std::max(1, usable_cores() / side_by_side));
  // TF32 would only raise the noise floor a thousandfold.
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  if (trial.has(repair::kWithoutCudnn)) at::globalContext().setUserEnabledCuDNN(false);
  take_virtual_refusal();
  set_shapes_only(trial.has(Probe::shapes_only));
  // Only a run that is like the user's own has to fit, and replicas that share a card each have their share.
  const bool as_in_training = trial.precision == Precision::model && trial.wrapping != Wrapping::series &&
                              !trial.has(Probe::unlimited) && !placement.device_indices.empty();
  limit_gpu_memory(
      as_in_training ? gpu_memory * std::ranges::count(placement.device_indices, placement.device_indices[0]) : 0,
      placement.device_indices);
  if (trial.devices == Devices::shared) {
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    setenv("NCCL_HOSTID", ("dpcheck-" + std::to_string(std::random_device()())).c_str(), 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  }
}

TrialSettings::~TrialSettings() {
  if (on_real_gpus_) release_cached_memory();
  set_shapes_only(false);
  c10::set_default_dtype(dtype_);
  at::globalContext().setUserEnabledCuDNN(cudnn_);
}

}  // namespace dpcheck
