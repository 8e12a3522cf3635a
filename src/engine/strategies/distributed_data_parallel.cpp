#include "engine/strategies/distributed_data_parallel.h"

#include <ATen/ATen.h>

#include "engine/intercept/interceptors.h"
#include "engine/parallel/collectives.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/digest.h"
#include "engine/tensors/pieces.h"

namespace dpcheck {
namespace {

std::vector<at::Tensor> tensors_of(const NamedTensors& named) {
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

}  // namespace

Part DistributedDataParallel::part() const {
  const Trial& trial = context().trial;
  return {shard(), context().placement.world, trial.has(repair::kDefaultShard)};
}

std::vector<Interceptor> DistributedDataParallel::interceptors() {
  EventLog& log = context().log;
  const bool attach = context().trial.has(repair::kDifferentiableCollectives);
  std::vector<Interceptor> chain;
  if (attach || log.provenance()) chain.push_back(differentiate_collectives(log, attach));
  chain.push_back(check_collectives(log, context().trial, roll_call_, unmet_));
  return chain;
}

// The digest comes first, since the wrapper's broadcast would hide ranks that built different weights.
void DistributedDataParallel::place(Model& model) {
  if (!context().trial.has(Probe::memory_only)) {
    for (const auto& [name, parameter] : model.parameters())
      weights_digest_ = mix_digests(weights_digest_, digest(parameter));
  }
  Strategy::place(model);
  const Intercepting on(true);
  if (by_hand()) broadcast_from_first(context().group, tensors_of(model.parameters()));
}

void DistributedDataParallel::begin_step(Model& model) {
  if (!by_hand() || context().trial.has(repair::kKeepBuffers) || context().trial.traits().shards_weights) return;
  const Intercepting on(true);
  broadcast_from_first(context().group, tensors_of(model.buffers()));
}

Value DistributedDataParallel::call(Model& model, const Value& arguments, const std::function<Value()>& wrapper) {
  if (by_hand()) return Strategy::call(model, arguments, wrapper);
  const Intercepting on(true);
  return wrapper();
}

void DistributedDataParallel::end_step(Model& model, StepSummary& summary) {
  const int step = context().log.step;
  const bool met_so_far = roll_call_.answer() == RollCall::Answer::agreed;
  if (roll_call_.announce("step " + std::to_string(step)) != RollCall::Answer::agreed) {
    if (met_so_far) unmet_.emplace();
    throw UserError({.message = "the ranks did not end the step together"});
  }
  const NamedTensors parameters = model.parameters();
  if (context().trial.has(Probe::terms)) {
    std::vector<at::Tensor> gradients;
    for (const auto& [name, parameter] : parameters) gradients.push_back(parameter.grad());
    const std::string first_term = term_name(step, shard(), 0);
    if (!context().writer.has(first_term)) context().writer.add(first_term, gradient_sample(parameters, gradients));
  }
  for (const auto& [name, parameter] : parameters) {
    if (parameter.requires_grad() && !parameter.grad().defined()) summary.without_gradient.push_back(name);
  }
  if (by_hand() || context().trial.has(repair::kAverageGradients)) {
    const Intercepting on(true);
    const bool evaluates =
        std::ranges::none_of(parameters, [](const auto& one) { return one.second.grad().defined(); });
    average_gradients(context().group, tensors_of(parameters));
    for (const auto& [name, parameter] : parameters) {
      if (evaluates && parameter.grad().defined() && !parameter.grad().any().item<bool>())
        parameter.mutable_grad().reset();
    }
  }
}

// The other ranks' gradients must be the first's to the bit, so a digest of them is enough.
void DistributedDataParallel::record_step(Model& model, StepSummary& summary) {
  for (const auto& [name, parameter] : model.parameters()) {
    if (!parameter.grad().defined()) continue;
    const at::Tensor gradient = readable(parameter.grad());
    if (gradient.any().item<bool>()) summary.digests["the gradient of `" + name + "`"] = digest(gradient);
  }
  if (shard() == 0) Strategy::record_step(model, summary);
}

void DistributedDataParallel::note_update(const std::string& name, const at::Tensor& value, StepSummary& summary) {
  summary.digests["the value of `" + name + "`"] = digest(value);
}

void DistributedDataParallel::finish(Observation& seen) {
  seen.unmet = unmet_;
  seen.transport = is_real(context().trial.devices) ? "nccl" : "gloo";
  seen.weights_digest = weights_digest_;
  if (!seen.failure) return;
  seen.failure->replica = shard();
  if (roll_call_.answer() == RollCall::Answer::mismatch) seen.failure->kind = Failure::Kind::collective;
  if (roll_call_.answer() == RollCall::Answer::other_failed) seen.failure->kind = Failure::Kind::bystander;
  roll_call_.announce_failure();
}

}  // namespace dpcheck
