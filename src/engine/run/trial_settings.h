#pragma once

#include <c10/core/DefaultDtype.h>

#include "protocol/trial.h"

namespace dpcheck {

// Sets the process up for one trial, and puts it back afterwards.
class TrialSettings {
 public:
  TrialSettings(const Trial& trial, const RankPlacement& placement, int64_t gpu_memory);
  TrialSettings(const TrialSettings&) = delete;
  TrialSettings& operator=(const TrialSettings&) = delete;
  ~TrialSettings();

 private:
  caffe2::TypeMeta dtype_ = c10::get_default_dtype();
  bool cudnn_;
  bool on_real_gpus_;
};

}  // namespace dpcheck
