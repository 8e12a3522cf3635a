// The rung of one GPU: whether the batches fit, whether it agrees with the reference, and whether memory grows.
#pragma once

#include "supervisor/check/rung_log.h"

namespace dpcheck {

class OneGpuRung {
 public:
  OneGpuRung(const CheckContext& check, RungLog& log) : check_(check), log_(log) {}

  // Within --gpu-memory.
  bool fits(const Trial& base, Devices devices);

  // Returns the repairs with which the model works there, if any do.
  std::optional<std::set<Repair>> check(const Trial& base, Devices devices);

 private:
  void check_growth(const Trial& sound, RunResult& run);

  const CheckContext& check_;
  RungLog& log_;
  bool growth_checked_ = false;
};

}  // namespace dpcheck
