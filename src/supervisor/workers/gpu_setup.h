// Which GPU counts are checked, and on which kind of device.
#pragma once

#include <functional>

#include "supervisor/input/options.h"

namespace dpcheck {

struct GpuSetup {
  int gpus = 2;
  Devices devices = Devices::virtual_gpu;

  bool operator==(const GpuSetup&) const = default;
};

// `needed(n)` is how many distinct GPUs this host must have for n replicas or ranks. Throws CannotCheck where
// `--devices` asks for GPUs that are not there.
std::vector<GpuSetup> choose_setups(const Options& options, int gpus_present, int world,
                                    const std::function<int(int)>& needed);

}  // namespace dpcheck
