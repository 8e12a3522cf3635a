// The ladder's first rung: where the reference runs, in which precision, and on how many batches.
#include <fmt/format.h>

#include "supervisor/check/coverage.h"
#include "supervisor/check/ladder.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int64_t kMostRecordBytes = int64_t{768} << 20U;  // in the model's precision

}  // namespace

Outcome Ladder::run_at_home(Trial& base) {
  base.devices = judge_.reference_devices;
  Outcome outcome = judge_.assess(base, Against::nothing);
  if (!outcome.run.any(&Observation::needs_gpu)) return outcome;
  base.devices = judge_.reference_devices = Devices::virtual_gpu;
  return judge_.assess(base, Against::nothing);
}

void Ladder::limit_steps(Trial& base, int64_t step_bytes) {
  affordable_steps_ = std::max<int64_t>(2, kMostRecordBytes / (step_bytes + 1));
  if (affordable_steps_ < std::ssize(base.batches) && !declared_.steps) {
    base.batches.erase(base.batches.begin() + affordable_steps_ - 1, base.batches.end() - 1);
    add_once(result_.notes,
             fmt::format("only {} batches were checked, since the model is large; --steps overrides that",
                         affordable_steps_));
  }
  result_.coverage.batches = static_cast<int>(std::min(base.batches.size(), runner_.description().batches.size()));
}

void Ladder::note_no_float64(const Failure& failure) {
  add_once(result_.notes, fmt::format("float64 cannot run ({}), so the reference has the model's own precision",
                                      first_line(failure.message)));
}

bool Ladder::settle_reference(Trial& base) {
  progress_("the reference");
  const Outcome outcome = run_at_home(base);
  if (judge_.reference_devices != Devices::cpu && !result_.file.script)
    add_once(result_.notes,
             "the scenario wraps the model, names a GPU or autocasts, so the CPU's reference was computed on one "
             "virtual GPU");
  RunResult run{"single", Devices::cpu, 0};
  const Investigation found = look_into(base, Against::nothing, outcome, run);
  report(run);
  if (found.blocked()) return false;
  base.model = found.trial.model;
  reference_repaired_ = found.has_fault();
  if (found.outcome.run.any(&Observation::drew_random))
    add_once(result_.notes, "dropout and other random draws were made constant, and so independent of the split");

  limit_steps(base, found.outcome.run.ranks[0].tensor_bytes / std::ssize(base.batches));
  const std::optional<Failure> failure = judge_.run_kept(judge_.reference_for(base, Against::whole)).failure;
  if (failure && judge_.reference_precision == Precision::float64) {
    judge_.reference_precision = Precision::model;
    note_no_float64(*failure);
  }
  return true;
}

}  // namespace dpcheck
