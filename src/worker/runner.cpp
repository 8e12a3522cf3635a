#include "worker/runner.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <chrono>
#include <random>

#include "compare/records.h"
#include "parallel/collectives.h"
#include "parallel/rows.h"
#include "parallel/tree.h"
#include "trial/host.h"
#include "worker/devices.h"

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

Failure explain_failure(Failure failure, Session& session) {
  failure.step = session.journal.step;
  if (session.roll_call) {
    failure.replica = session.seat.rank;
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

TrialSettings::TrialSettings(const Trial& trial, const Seat& seat, int64_t gpu_memory)
    : cudnn_(at::globalContext().userEnabledCuDNN()),
      on_real_gpus_(trial.devices == Devices::shared || trial.devices == Devices::real) {
  at::set_num_threads(std::max(1, usable_cores() / (trial.wrapping == Wrapping::whole ? 1 : trial.gpus)));
  // TF32 would only raise the noise floor a thousandfold.
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  if (trial.model.without_cudnn) at::globalContext().setUserEnabledCuDNN(false);
  take_virtual_refusal();
  set_shapes_only(trial.instruments.shapes_only);
  // Only a run that is like the user's own has to fit, and replicas that share a card each have their share.
  const bool as_in_training = trial.precision == Precision::native && trial.wrapping != Wrapping::series &&
                              !trial.instruments.unlimited && !seat.device_indices.empty();
  limit_gpu_memory(as_in_training ? gpu_memory * std::ranges::count(seat.device_indices, seat.device_indices[0]) : 0);
  if (trial.devices == Devices::shared) {
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    setenv("NCCL_HOSTID", ("dpcheck-" + std::to_string(std::random_device()())).c_str(), 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  }
}

TrialSettings::~TrialSettings() {
  if (on_real_gpus_) release_cached_memory();
  set_shapes_only(false);
  c10::set_default_dtype(dtype_);
  at::globalContext().setUserEnabledCuDNN(cudnn_);
}

Runner::Runner(Workbench& bench, const Trial& trial, const Seat& seat, Interceptor watcher)
    : bench_(bench),
      settings_(trial, seat, bench.gpu_memory),
      session_(*bench.subject, trial, seat),
      meter_(session_),
      watcher_(std::move(watcher)) {
  int shown = trial.wrapping == Wrapping::wrapper ? trial.gpus : bench.most_gpus;
  // A soak may seat a pair on any two GPUs, and each rank learns only its own.
  for (const int index : seat.device_indices) shown = std::max(shown, index + 1);
  if (session_.on_host()) bench.subject->show_gpus(shown);
  const c10::Device current = session_.device.is_cpu() ? c10::Device(c10::kCUDA, 0) : session_.device;
  c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(current);
  session_.group = bench.subject->join_group(trial, seat);
  if (seat.world > 1) session_.roll_call.emplace(session_.group->getStore(), seat);
}

void Runner::start() {
  const Trial& trial = session_.trial;
  model_ = bench_.subject->build(session_, (bench_.seed + trial.reseed) % (int64_t{1} << 32U));
  session_.model = model_.get();
  const NamedTensors parameters = model_->parameters();
  if (trial.nudge != 0) nudge(parameters, trial.nudge, bench_.autocast);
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
    bench_.subject->show_gpus(trial.rotation > 0 ? trial.gpus : 1);
  for (const auto& [name, parameter] : trial.instruments.memory_only ? NamedTensors() : model_->parameters())
    first_weights_.emplace_back(parameter, snapshot(parameter));
  if (trial.model.hold_state) restore_first_state_ = model_->save_state();
}

void Runner::step(int index, Part part) {
  const Trial& trial = session_.trial;
  const BatchRecipe& recipe = trial.batches.at(index);
  session_.begin_step(index);
  if (restore_first_state_) restore_first_state_();
  if (!recipe.derived.empty()) model_->forget_carried_state();
  for (const auto& [name, parameter] : session_.parameters) parameter.mutable_grad().reset();

  const caffe2::TypeMeta default_dtype = c10::get_default_dtype();
  Value batch = bench_.batches.make(recipe, part);
  session_.summary.rows = count_rows(batch, bench_.subject->batch_axis());
  if (trial.recorded ? count_elements(batch) > 0 : bench_.description.has_shard && trial.strategy == Strategy::ddp) {
    session_.summary.row_digests = bench_.batches.row_digests(batch);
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
  at::Tensor loss;
  {
    const auto restore = c10::make_scope_exit([&] { c10::set_default_dtype(default_dtype); });
    if (wide) c10::set_default_dtype(caffe2::TypeMeta::Make<double>());
    const Intercepting on(true);
    loss = model_->step(batch);
  }
  synchronize(session_.device);
  if (trial.instruments.memory_only) {
    std::tie(batch, loss) = std::pair(Value(), at::Tensor());
    if (!trial.model.release.empty()) model_->release(trial.model.release);
    session_.summary.holders = model_->holders();
  }
  session_.summary.memory = meter_.end_step();
  finish_ranks(index);
  if (!trial.instruments.memory_only) observe(index, loss);
}

void Runner::finish_ranks(int index) {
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
    if (std::ranges::none_of(session_.record,
                             [&](const auto& one) { return one.first == term_name(index, session_.seat.rank, 0); })) {
      session_.record.emplace_back(term_name(index, session_.seat.rank, 0), gradient_sample(parameters, gradients));
    }
  }
  for (const auto& [name, parameter] : parameters) {
    if (parameter.requires_grad() && !parameter.grad().defined()) session_.summary.without_gradient.push_back(name);
  }
  if (trial.wrapping == Wrapping::series || trial.spread.average_gradients) {
    const Intercepting on(true);
    average_gradients(session_.group, tensors_of(parameters));
  }
}

void Runner::observe(int index, const at::Tensor& loss) {
  const Trial& trial = session_.trial;
  NamedTensors& record = session_.record;
  StepSummary& summary = session_.summary;
  const bool ranks = session_.roll_call.has_value();
  // The other ranks' gradients must be the first's to the bit, so a digest of them is enough.
  const bool first_rank = session_.seat.rank == 0;
  if (loss.defined()) record.emplace_back(record_name(index, TensorRole::loss, "loss"), snapshot(loss));

  const NamedTensors parameters = model_->parameters();
  std::vector<at::Tensor> gradients;
  for (const auto& [name, parameter] : parameters) {
    const at::Tensor& gradient = gradients.emplace_back(parameter.grad());
    if (!gradient.defined()) continue;
    const at::Tensor copy = snapshot(gradient);
    if (ranks && copy.any().item<bool>()) summary.digests["the gradient of `" + name + "`"] = digest(copy);
    if (first_rank) record.emplace_back(record_name(index, TensorRole::gradient, name), copy);
  }
  if (first_rank) record.emplace_back(gradient_sample_name(index), gradient_sample(parameters, gradients));
  if (first_rank && !trial.model.hold_state) {
    for (const auto& [name, buffer] : model_->buffers()) {
      record.emplace_back(record_name(index, TensorRole::buffer, name), snapshot(buffer));
    }
  }
  // A step with an optimiser of its own moves the weights. Each step is compared from the same ones.
  for (size_t i = 0; i < first_weights_.size(); ++i) {
    const auto& [parameter, first] = first_weights_[i];
    if (parameter.is_complex() || parameter.sizes() != first.sizes() || parameter.detach().cpu().equal(first)) continue;
    if (ranks && i < parameters.size())
      summary.digests["the value of `" + parameters[i].first + "`"] = digest(parameter);
    parameter.variable_data().copy_(first);
  }
  summary.padded_widths = session_.widths.take_padded_widths();
}

Observation run_trial(Workbench& bench, const Run& run, Descriptor& record) {
  const auto began = std::chrono::steady_clock::now();
  Runner runner(bench, run.trial, run.seat);
  Session& session = runner.session();
  Observation seen;
  try {
    runner.start();
    for (int index = 0; index < std::ssize(run.trial.batches); ++index) {
      runner.step(index, {run.seat.rank, run.seat.world, run.trial.spread.default_shard, run.trial.recorded});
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
  if (!seen.failure) bench.autocast = session.traits.autocast;
  seen.events = session.journal.events();
  seen.unmet = session.unmet;
  if (session.roll_call) seen.transport = session.on_host() ? "gloo" : "nccl";
  seen.weights_digest = runner.weights_digest();
  seen.needs_gpu = session.traits.needs_gpu;
  seen.drew_random = session.traits.drew_random;
  seen.used_batch_statistics = session.traits.used_batch_statistics;
  seen.used_cudnn = session.traits.used_cudnn;
  seen.worker_ruined = seen.failure && !is_usable(session.device);
  if (!seen.worker_ruined) seen.card = card_memory(session);
  record = write_record(std::move(session.record));
  seen.record_bytes = lseek(record.get(), 0, SEEK_END);
  seen.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return seen;
}

}  // namespace dpcheck
