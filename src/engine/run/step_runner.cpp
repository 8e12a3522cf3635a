#include "engine/run/step_runner.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <chrono>

#include "engine/devices/devices.h"
#include "engine/parallel/collectives.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/digest.h"
#include "engine/tensors/pieces.h"
#include "engine/tensors/rows.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

std::vector<at::Tensor> tensors_of(const NamedTensors& named) {
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

// One rounding step of float32, or of the weights or what they are autocast to, if that is coarser.
void nudge(const NamedTensors& parameters, int seed, at::ScalarType autocast) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.is_floating_point()) continue;
    const at::ScalarType dtype = parameter.scalar_type() == at::kFloat ? autocast : parameter.scalar_type();
    const double step = std::ldexp(1, dtype == at::kHalf ? -10 : dtype == at::kBFloat16 ? -7 : -23);
    const at::Tensor signs = at::randint(2, parameter.sizes(), generator, at::kChar).mul_(2).sub_(1);
    parameter.variable_data().mul_(signs.to(parameter.options()).mul_(step).add_(1));
  }
}

}  // namespace

StepRunner::StepRunner(LoadedScenario& scenario, const Trial& trial, const RankPlacement& placement,
                       Interceptor watcher)
    : scenario_(scenario),
      settings_(trial, placement, scenario.gpu_memory),
      session_(*scenario.subject, trial, placement),
      meter_(session_),
      watcher_(std::move(watcher)) {
  int shown = trial.wrapping == Wrapping::wrapper ? trial.gpus : scenario.most_gpus;
  // A soak may put a pair on any two GPUs, and each rank learns only its own.
  for (const int index : placement.device_indices) shown = std::max(shown, index + 1);
  if (session_.on_host()) scenario.subject->show_gpus(shown);
  const c10::Device current = session_.device.is_cpu() ? c10::Device(c10::kCUDA, 0) : session_.device;
  c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(current);
  session_.group = scenario.subject->join_group(trial, placement);
  if (placement.world > 1) session_.roll_call.emplace(session_.group->getStore(), placement);
}

void StepRunner::start() {
  const Trial& trial = session_.trial;
  {
    // On the host the copy would compete for memory with the trial, whose steps take far longer than its draws.
    const InterceptorChain remembering({std::bind_front(&RememberedDraws::around, &scenario_.draws)});
    const Intercepting on(!session_.on_host() && trial.reseed == 0);
    model_ = scenario_.subject->build(session_, (scenario_.seed + trial.reseed) % (int64_t{1} << 32U));
  }
  session_.model = model_.get();
  const NamedTensors parameters = model_->parameters();
  if (trial.nudge != 0) nudge(parameters, trial.nudge, scenario_.autocast);
  for (const auto& [name, parameter] : parameters) {
    if (session_.roll_call && !trial.instruments.memory_only)
      weights_digest_ = mix_digests(weights_digest_, digest(parameter));
  }
  std::vector<Interceptor> interceptors = session_.interceptors();
  if (watcher_) interceptors.insert(interceptors.begin(), watcher_);
  chain_.emplace(std::move(interceptors));
  {
    const Intercepting on(true);
    model_->wrap();
  }
  // Code that divides by the number of GPUs must see one where it has one.
  if (session_.on_host() && trial.wrapping == Wrapping::whole)
    scenario_.subject->show_gpus(trial.rotation > 0 ? trial.gpus : 1);
  if (!trial.instruments.memory_only) first_weights_ = {model_->parameters(), session_.placement.moves_weights};
  if (trial.model.hold_state) restore_first_state_ = model_->save_state();
}

void StepRunner::step(int index, Part part) {
  const Trial& trial = session_.trial;
  const BatchRecipe& recipe = trial.batches.at(index);
  session_.begin_step(index);
  if (restore_first_state_) restore_first_state_();
  if (!recipe.derived.empty()) model_->forget_carried_state();
  for (const auto& [name, parameter] : session_.parameters) parameter.mutable_grad().reset();

  const caffe2::TypeMeta default_dtype = c10::get_default_dtype();
  Value batch = scenario_.batches.make(recipe, part);
  session_.summary.rows = count_rows(batch, scenario_.subject->batch_axis());
  if (trial.recorded ? count_elements(batch) > 0
                     : scenario_.description.has_shard && trial.strategy == StrategyKind::ddp) {
    session_.summary.row_digests = scenario_.batches.row_digests(batch);
  }
  const bool wide = trial.precision == Precision::float64;
  if (wide) {
    batch =
        map_tensors(batch, [](const at::Tensor& one) { return one.is_floating_point() ? one.to(at::kDouble) : one; });
  }
  if (trial.has_ranks() && trial.wrapping == Wrapping::series && !trial.spread.keep_buffers) {
    const Intercepting on(true);
    broadcast_from_first(session_.group, tensors_of(model_->buffers()));
  }
  meter_.begin_step();
  const auto began = std::chrono::steady_clock::now();
  at::Tensor loss;
  {
    const auto restore = c10::make_scope_exit([&] { c10::set_default_dtype(default_dtype); });
    if (wide) c10::set_default_dtype(caffe2::TypeMeta::Make<double>());
    const Intercepting on(true);
    loss = model_->step(batch);
  }
  synchronize(session_.device);
  session_.summary.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  if (trial.instruments.memory_only) {
    std::tie(batch, loss) = std::pair(Value(), at::Tensor());
    if (!trial.model.release.empty()) model_->release(trial.model.release);
    session_.summary.holders = model_->holders();
  }
  session_.summary.memory = meter_.end_step();
  finish_ranks(index);
  if (!trial.instruments.memory_only) observe(index, loss);
}

void StepRunner::finish_ranks(int index) {
  const Trial& trial = session_.trial;
  if (!session_.roll_call) return;
  const bool met_so_far = session_.roll_call->answer() == RollCall::Answer::agreed;
  if (session_.roll_call->announce("step " + std::to_string(index)) != RollCall::Answer::agreed) {
    if (met_so_far) session_.unmet.emplace();
    throw UserError({.message = "the ranks did not end the step together"});
  }
  const NamedTensors parameters = model_->parameters();
  if (trial.instruments.terms) {
    std::vector<at::Tensor> gradients;
    for (const auto& [name, parameter] : parameters) gradients.push_back(parameter.grad());
    const std::string first_term = term_name(index, session_.placement.rank, 0);
    if (!session_.writer.has(first_term)) session_.writer.add(first_term, gradient_sample(parameters, gradients));
  }
  for (const auto& [name, parameter] : parameters) {
    if (parameter.requires_grad() && !parameter.grad().defined()) session_.summary.without_gradient.push_back(name);
  }
  if (trial.wrapping == Wrapping::series || trial.spread.average_gradients) {
    const Intercepting on(true);
    average_gradients(session_.group, tensors_of(parameters));
  }
}

void StepRunner::observe(int index, const at::Tensor& loss) {
  RecordWriter& writer = session_.writer;
  StepSummary& summary = session_.summary;
  const bool ranks = session_.roll_call.has_value();
  // The other ranks' gradients must be the first's to the bit, so a digest of them is enough.
  const bool first_rank = session_.placement.rank == 0;
  summary.has_loss = loss.defined();
  if (loss.defined()) writer.add(record_name(index, TensorRole::loss, "loss"), loss);

  const NamedTensors parameters = model_->parameters();
  std::vector<at::Tensor> gradients;
  for (const auto& [name, parameter] : parameters) {
    if (!gradients.emplace_back(parameter.grad()).defined()) continue;
    const at::Tensor gradient = goes_in_pieces(gradients.back()) ? gradients.back() : storable(gradients.back());
    if (ranks && gradient.any().item<bool>()) summary.digests["the gradient of `" + name + "`"] = digest(gradient);
    if (first_rank) writer.add(record_name(index, TensorRole::gradient, name), gradient);
  }
  if (first_rank) writer.add(gradient_sample_name(index), gradient_sample(parameters, gradients));
  if (first_rank && !session_.trial.model.hold_state) {
    for (const auto& [name, buffer] : model_->buffers())
      writer.add(record_name(index, TensorRole::buffer, name), buffer);
  }
  first_weights_.restore([&](const std::string& name, const at::Tensor& moved) {
    if (ranks) summary.digests["the value of `" + name + "`"] = digest(moved);
  });
  summary.padded_widths = session_.widths.take_padded_widths();
}

}  // namespace dpcheck
