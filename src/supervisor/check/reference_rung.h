// The first rung: where the reference runs, in which precision, and on how many batches.
#pragma once

#include "supervisor/check/rung_log.h"

namespace dpcheck {

class ReferenceRung {
 public:
  ReferenceRung(const CheckContext& check, RungLog& log) : check_(check), log_(log) {}

  // Gives `base` the devices, repairs and batches with which the reference runs. False if it cannot.
  bool settle(Trial& base);

  // Runs `base` where references run, which becomes a virtual GPU once the model is seen to need one.
  Outcome run(Trial& base);

  // Drops the batches that a record has no room for.
  void limit_steps(Trial& base, int64_t step_bytes);
  // In one trial.
  int64_t affordable_steps() const { return affordable_steps_; }

  void note_no_float64(const Failure& failure);

 private:
  const CheckContext& check_;
  RungLog& log_;
  int64_t affordable_steps_ = 0;
};

}  // namespace dpcheck
