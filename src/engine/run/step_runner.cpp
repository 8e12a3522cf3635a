#include "engine/run/step_runner.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <chrono>

#include "engine/devices/devices.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/nudge.h"
#include "engine/tensors/rows.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

std::vector<c10::Device> devices_of(const RankPlacement& placement) {
  std::vector<c10::Device> devices;
  devices.reserve(placement.device_indices.size());
  for (const int index : placement.device_indices)
    devices.emplace_back(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  return devices;
}

}  // namespace

StepRunner::StepRunner(LoadedScenario& scenario, Trial trial, RankPlacement placement, RunOptions options)
    : scenario_(scenario),
      trial_(std::move(trial)),
      placement_(std::move(placement)),
      options_(std::move(options)),
      settings_(trial_, placement_, scenario.gpu_memory),
      log_(*scenario.adapter, trial_.has(Probe::provenance)),
      widths_(*scenario.adapter),
      context_{trial_, placement_, devices_of(placement_), {}, log_, widths_, writer_},
      meter_(context_.devices, is_real(trial_.devices)),
      strategy_(join_strategy()),
      session_(context_, *strategy_, traits_, options_) {}

// Makes the trial's GPUs visible and current, and meets the other ranks.
std::unique_ptr<Strategy> StepRunner::join_strategy() {
  int shown = trial_.wrapping == Wrapping::wrapper ? trial_.gpus : scenario_.most_gpus;
  if (is_real(trial_.devices) && trial_.wrapping == Wrapping::whole) shown = 1;  // `wrap` must not reach another card
  // A soak may put a pair on any two GPUs, and each rank learns only its own.
  for (const int index : placement_.device_indices) shown = std::max(shown, index + 1);
  scenario_.adapter->show_gpus(shown, is_real(trial_.devices));
  const c10::Device current = context_.devices.empty() ? c10::Device(c10::kCUDA, 0) : context_.device();
  c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(current);
  context_.group = scenario_.adapter->join_group(trial_, placement_);
  return make_strategy(context_);
}

// Outermost first.
std::vector<Interceptor> StepRunner::interceptors() {
  std::vector<Interceptor> chain;
  if (options_.watcher) chain.push_back(options_.watcher);
  chain.push_back(watch_traits(traits_, log_, trial_, context_.device()));
  if (trial_.has(Probe::provenance)) chain.push_back(trace_provenance(log_));
  if (trial_.has(Probe::terms))
    chain.push_back(record_terms(log_, writer_, parameters_, [this] { return strategy_->shard(); }));
  if (trial_.precision == Precision::float64) chain.push_back(widen_to_float64());
  chain.push_back(fix_draws(traits_.draws, log_.code(), trial_));
  chain.emplace_back(std::bind_front(&Widths::around, &widths_));
  if (trial_.has(repair::kSettleTies)) chain.push_back(settle_ties());
  if (trial_.has(repair::kFreezeNorms)) chain.push_back(freeze_norms());
  if (trial_.has(repair::kSuitCudnn)) chain.push_back(suit_cudnn(log_));
  std::ranges::move(strategy_->interceptors(), std::back_inserter(chain));
  if (trial_.has(repair::kMoveStrays) || trial_.has(repair::kLengthsToCpu) || trial_.has(repair::kCastDtypes))
    chain.push_back(rescue_operators(log_, trial_, parameters_));
  return chain;
}

void StepRunner::start() {
  {
    const InterceptorChain remembering({std::bind_front(&RememberedDraws::around, &scenario_.draws)});
    // Virtual ranks would each hold a copy in the memory that they all share.
    const Intercepting on(trial_.reseed == 0 && (is_real(trial_.devices) || !trial_.has_ranks()));
    model_ = scenario_.adapter->build(session_, (scenario_.seed + trial_.reseed) % (int64_t{1} << 32U));
  }
  session_.attach(*model_);
  for (const auto& [name, parameter] : model_->parameters()) weights_ += parameter.numel();
  if (trial_.nudge != 0) nudge(model_->parameters(), trial_.nudge, scenario_.autocast);
  chain_.emplace(interceptors());
  strategy_->place(*model_);
  // Code that divides by the number of GPUs must see one where it has one.
  if (trial_.wrapping == Wrapping::whole)
    scenario_.adapter->show_gpus(trial_.rotation > 0 ? trial_.gpus : 1, is_real(trial_.devices));
  if (!trial_.has(Probe::memory_only)) first_weights_ = {model_->parameters(), placement_.moves_weights};
  if (trial_.has(repair::kHoldState)) restore_first_state_ = model_->save_state();
}

void StepRunner::begin_step(int index) {
  log_.step = index;
  rows_ = 0;
  traits_.draws.note_progress();
  session_.begin_step();
  parameters_ = model_->parameters();
  if (log_.provenance()) {
    for (const auto& [name, tensor] : parameters_) log_.set_origin(tensor, {Origin::Kind::parameter, name});
    for (const auto& [name, tensor] : model_->buffers()) log_.set_origin(tensor, {Origin::Kind::buffer, name});
  }
  if (restore_first_state_) restore_first_state_();
  if (!trial_.batches.at(index).derived.empty()) model_->forget_carried_state();
  for (const auto& [name, parameter] : parameters_) parameter.mutable_grad().reset();
}

StepSummary StepRunner::step(int index, std::optional<Part> part) {
  begin_step(index);
  const caffe2::TypeMeta default_dtype = c10::get_default_dtype();
  Value batch = scenario_.batches.make(trial_.batches.at(index), part.value_or(strategy_->part()));
  StepSummary summary;
  summary.rows = rows_ = count_rows(batch, scenario_.adapter->batch_axis());
  if (scenario_.description.has_shard && trial_.traits().deals_rows)
    summary.row_digests = scenario_.batches.row_digests(batch);
  const bool wide = trial_.precision == Precision::float64;
  if (wide) {
    batch =
        map_tensors(batch, [](const at::Tensor& one) { return one.is_floating_point() ? one.to(at::kDouble) : one; });
  }
  strategy_->begin_step(*model_);
  meter_.begin_step();
  at::Tensor loss;
  {
    const auto restore = c10::make_scope_exit([&] { c10::set_default_dtype(default_dtype); });
    if (wide) c10::set_default_dtype(caffe2::TypeMeta::Make<double>());
    const Intercepting on(true);
    loss = model_->step(batch);
  }
  for (const c10::Device device : context_.devices) synchronize(device);
  summary.calls = session_.calls();
  summary.output_bytes = session_.output_bytes();
  if (trial_.has(Probe::memory_only)) {
    std::tie(batch, loss) = std::pair(Value(), at::Tensor());
    for (const std::string& holder : trial_.subjects_of(repair::kRelease)) model_->release(holder);
    summary.holders = model_->holders();
  }
  summary.memory = meter_.end_step(model_->parameters(), model_->buffers());
  strategy_->end_step(*model_, summary);
  if (!trial_.has(Probe::memory_only)) record_step(loss, summary);
  return summary;
}

void StepRunner::record_step(const at::Tensor& loss, StepSummary& summary) {
  summary.has_loss = loss.defined();
  if (loss.defined()) writer_.add(record_name(log_.step, TensorRole::loss, "loss"), loss);
  strategy_->record_step(*model_, summary);
  first_weights_.restore(
      [&](const std::string& name, const at::Tensor& moved) { strategy_->note_update(name, moved, summary); });
  summary.padded_widths = widths_.take_padded_widths();
}

StepSummary StepRunner::unfinished_step() {
  session_.close_call();
  return {session_.calls(), rows_};
}

void StepRunner::finish(Observation& seen) {
  traits_.draws.require_no_loop();
  strategy_->finish(seen);
  if (!seen.failure) scenario_.autocast = traits_.autocast;
  seen.events = log_.events();
  seen.needs_gpu = traits_.needs_gpu;
  traits_.report(seen);
  seen.weights = weights_;
  seen.lost_weights = first_weights_.lost();
}

}  // namespace dpcheck
