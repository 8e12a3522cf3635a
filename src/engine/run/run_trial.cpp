// A whole trial, and what is observed of it.
#include <unistd.h>

#include <chrono>

#include "engine/devices/devices.h"
#include "engine/run/step_runner.h"

namespace dpcheck {

Observation run_trial(LoadedScenario& scenario, const Run& run, const NamedTensors& reference, Descriptor& record) {
  const auto began = std::chrono::steady_clock::now();
  StepRunner runner(scenario, run.trial, run.placement, {.small_outputs_only = run.small_outputs_only});
  const TrialContext& context = runner.context();
  const bool on_card = is_real(run.trial.devices);
  context.writer.hold_against(reference);
  context.writer.folds_gradients = run.folds_gradients;
  Observation seen;
  try {
    runner.start();
    for (int index = 0; index < std::ssize(run.trial.batches); ++index) seen.steps.push_back(runner.step(index));
  } catch (const UserError& error) {
    seen.failure = error.failure;
  } catch (const c10::Error& error) {
    // A kernel's error may surface only here, and so may a mismatch in a collective made by hand.
    const bool out_of_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
    if (!on_card && !runner.strategy().has_unmet_collective() && !out_of_memory) throw;
    seen.failure = failure_of(error);
  }
  runner.finish(seen);
  if (seen.failure) {
    seen.failure->step = context.log.step;
    if (seen.failure->step >= 0) seen.steps.push_back(runner.unfinished_step());
    if (const std::string refused = take_virtual_refusal(); !refused.empty()) {
      seen.failure->kind = Failure::Kind::unsupported;
      seen.failure->message = refused;
    }
    seen.worker_ruined = !are_usable(run.placement.device_indices);
  }
  for (size_t i = 0; on_card && !seen.worker_ruined && i < context.devices.size(); ++i) {
    if (const CardMemory card = card_memory(context.devices[i]); i == 0 || card.room() < seen.card.room())
      seen.card = card;
  }
  seen.tensor_bytes = context.writer.whole_bytes();
  record = context.writer.finish();
  seen.record_bytes = lseek(record.get(), 0, SEEK_END);
  seen.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return seen;
}

}  // namespace dpcheck
