#include <algorithm>

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

bool FailedTrial::has_right_forward() const {
  const auto is_loss = [&](const JudgedTensor& one) {
    return one.error.step == step() && one.error.role == TensorRole::loss;
  };
  const auto is_gradient = [&](const JudgedTensor& one) {
    return one.error.step > step() || one.error.role == TensorRole::gradient;
  };
  return is_script() && on_ranks() && trial.precision == Precision::float64 && !outcome.raises() &&
         std::ranges::any_of(outcome.tensors, is_loss) && std::ranges::all_of(outcome.differences, is_gradient);
}

TrialRun FailedTrial::watch(Trial watched) const {
  watched.probes.insert(Probe::provenance);
  // DDP notices an unfinished reduction only in the step after.
  watched.batches.resize(std::min<size_t>(watched.batches.size(), step() + (on_ranks() ? 2 : 1)));
  return judge.run_kept(watched);
}

Trial FailedTrial::on_one_gpu() const {
  Trial whole = judge.reference_for(trial, Against::whole);
  whole.devices = judge.gpus_for_study(trial);
  whole.batches.resize(std::min<size_t>(whole.batches.size(), step() + 1));
  return whole;
}

Location FailedTrial::place() const {
  if (failure().where.known() && failure().step <= step()) return failure().where;
  Location last;
  for (const Event& call : watch(trial).events(Event::Kind::wrapper_call)) {
    if (call.step <= step()) last = call.where;
  }
  return last;
}

}  // namespace dpcheck
