// A whole trial, and what is observed of it.
#include <unistd.h>

#include <chrono>

#include "engine/devices/devices.h"
#include "engine/run/step_runner.h"

namespace dpcheck {
namespace {

Failure explain_failure(Failure failure, Session& session) {
  failure.step = session.log.step;
  if (session.roll_call) {
    failure.replica = session.placement.rank;
    if (session.roll_call->answer() == RollCall::Answer::mismatch) failure.kind = Failure::Kind::collective;
    if (session.roll_call->answer() == RollCall::Answer::other_failed) failure.kind = Failure::Kind::bystander;
    session.roll_call->announce_failure();
  }
  if (const std::string refused = take_virtual_refusal(); !refused.empty()) {
    failure.kind = Failure::Kind::unsupported;
    failure.message = refused;
  }
  return failure;
}

}  // namespace

Observation run_trial(LoadedScenario& scenario, const Run& run, const NamedTensors& reference, Descriptor& record) {
  const auto began = std::chrono::steady_clock::now();
  StepRunner runner(scenario, run.trial, run.placement);
  Session& session = runner.session();
  session.writer.hold_against(reference);
  session.small_outputs_only = run.small_outputs_only;
  Observation seen;
  try {
    runner.start();
    for (int index = 0; index < std::ssize(run.trial.batches); ++index) {
      runner.step(index, {run.placement.rank, run.placement.world, run.trial.spread.default_shard, run.trial.recorded});
      seen.steps.push_back(session.summary);
    }
  } catch (const UserError& error) {
    seen.failure = explain_failure(error.failure, session);
  } catch (const c10::Error& error) {
    // A kernel's error may surface only here, and so may a mismatch in a collective made by hand.
    if (session.on_host() && !session.unmet && dynamic_cast<const c10::OutOfMemoryError*>(&error) == nullptr) throw;
    seen.failure = explain_failure(failure_of(error), session);
  }
  if (seen.failure && seen.failure->step >= 0) {
    session.close_call();
    seen.steps.push_back({session.summary.calls, session.summary.rows});
  }
  if (!seen.failure) scenario.autocast = session.traits.autocast;
  seen.events = session.log.events();
  seen.unmet = session.unmet;
  if (session.roll_call) seen.transport = session.on_host() ? "gloo" : "nccl";
  seen.weights_digest = runner.weights_digest();
  seen.needs_gpu = session.traits.needs_gpu;
  seen.drew_random = session.traits.drew_random;
  seen.used_batch_statistics = session.traits.used_batch_statistics;
  seen.used_cudnn = session.traits.used_cudnn;
  seen.worker_ruined = seen.failure && !is_usable(session.device);
  if (!seen.worker_ruined) seen.card = card_memory(session);
  seen.lost_weights = runner.lost_weights();
  seen.tensor_bytes = session.writer.whole_bytes();
  record = session.writer.finish();
  seen.record_bytes = lseek(record.get(), 0, SEEK_END);
  seen.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return seen;
}

}  // namespace dpcheck
