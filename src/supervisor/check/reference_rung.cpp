#include "supervisor/check/reference_rung.h"

#include <fmt/format.h>

#include "supervisor/check/coverage.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int64_t kMostRecordBytes = int64_t{768} << 20U;  // in the model's precision

}  // namespace

Outcome ReferenceRung::run(Trial& base) {
  base.devices = check_.judge.reference_devices;
  Outcome outcome = check_.judge.assess(base, Against::nothing);
  if (!outcome.run.any(&Observation::needs_gpu)) return outcome;
  base.devices = check_.judge.reference_devices = Devices::virtual_gpu;
  return check_.judge.assess(base, Against::nothing);
}

void ReferenceRung::limit_steps(Trial& base, int64_t step_bytes) {
  affordable_steps_ = std::max<int64_t>(2, kMostRecordBytes / (step_bytes + 1));
  if (affordable_steps_ < std::ssize(base.batches) && !check_.declared.steps) {
    base.batches.erase(base.batches.begin() + affordable_steps_ - 1, base.batches.end() - 1);
    add_once(check_.result.notes,
             fmt::format("only {} batches were checked, since the model is large; --steps overrides that",
                         affordable_steps_));
  }
  check_.result.coverage.batches = static_cast<int>(std::min(base.batches.size(), check_.description().batches.size()));
}

void ReferenceRung::note_no_float64(const Failure& failure) {
  add_once(check_.result.notes, fmt::format("float64 cannot run ({}), so the reference has the model's own precision",
                                            first_line(failure.message)));
}

bool ReferenceRung::settle(Trial& base) {
  check_.progress("the reference");
  const Outcome outcome = run(base);
  if (check_.judge.reference_devices != Devices::cpu && !check_.result.file.script)
    add_once(check_.result.notes,
             "the scenario wraps the model, names a GPU or autocasts, so the CPU's reference was computed on one "
             "virtual GPU");
  RunResult on_cpu{std::nullopt, Devices::cpu, 0};
  const Investigation found = log_.examine(base, Against::nothing, outcome, on_cpu);
  log_.add_run(on_cpu);
  if (found.blocked()) return false;
  base.repairs = found.trial.reference_repairs();
  log_.set_reference_repaired(found.has_fault());
  if (found.outcome.run.any(&Observation::drew_random))
    add_once(check_.result.notes, "dropout and other random draws were made constant, and so independent of the split");

  limit_steps(base, found.outcome.run.ranks[0].tensor_bytes / std::ssize(base.batches));
  const std::optional<Failure> failure =
      check_.judge.run_kept(check_.judge.reference_for(base, Against::whole)).failure;
  if (failure && check_.judge.reference_precision == Precision::float64) {
    check_.judge.reference_precision = Precision::model;
    note_no_float64(*failure);
  }
  return true;
}

}  // namespace dpcheck
