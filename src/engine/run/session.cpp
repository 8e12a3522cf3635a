#include "engine/run/session.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "engine/intercept/interceptors.h"
#include "engine/parallel/collectives.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

constexpr int64_t kSmallOutput = int64_t{1} << 20U;  // elements

c10::Device first_device(const RankPlacement& placement) {
  if (placement.device_indices.empty()) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(placement.device_indices.front())};
}

Value keep_on_cpu(const Value& value, const std::string& path, const std::set<std::string>& kept) {
  if (kept.contains(path)) return value.to(c10::kCPU);
  if (value.items.empty()) return value;
  return map_items(value, [&](size_t i) { return keep_on_cpu(value[i], child_path(value, path, i), kept); });
}

int64_t leading_rows(const Value& arguments, int64_t axis) {
  int64_t rows = 0;
  visit(arguments, "", [&](const Value& value, const std::string& /*path*/) {
    if (rows == 0 && value.kind == Value::Kind::tensor && value.tensor.dim() > axis) rows = value.tensor.size(axis);
  });
  return rows;
}

}  // namespace

Session::Session(Subject& subject, Trial wanted, RankPlacement place)
    : trial(std::move(wanted)),
      placement(std::move(place)),
      device(first_device(placement)),
      log(subject, trial.instruments.provenance),
      widths(subject) {}

std::vector<Interceptor> Session::interceptors() {
  const ModelRepairs& repairs = trial.model;
  std::vector<Interceptor> chain{watch_traits(*this)};
  if (log.provenance()) chain.push_back(trace_provenance(*this));
  if (trial.instruments.terms) chain.push_back(record_terms(*this));
  if (trial.precision == Precision::float64) chain.push_back(widen_to_float64());
  chain.push_back(fix_draws(*this));
  chain.emplace_back([this](OpCall& call) { widths.around(call); });
  if (repairs.freeze_norms) chain.push_back(freeze_norms());
  if (repairs.suit_cudnn) chain.push_back(suit_cudnn(*this));
  if (roll_call && (log.provenance() || trial.spread.differentiable_collectives)) {
    chain.push_back(differentiate_collectives(*this));
  }
  if (roll_call) chain.push_back(check_collectives(*this));
  if (repairs.move_strays || repairs.lengths_to_cpu || repairs.cast_dtypes) chain.push_back(rescue_operators(*this));
  return chain;
}

void Session::begin_step(int step) {
  log.step = step;
  summary = {};
  parameters = model->parameters();
  if (!log.provenance()) return;
  for (const auto& [name, tensor] : parameters) log.set_origin(tensor, {Origin::Kind::parameter, name});
  for (const auto& [name, tensor] : model->buffers()) log.set_origin(tensor, {Origin::Kind::buffer, name});
}

Value Session::route(const Value& arguments, const std::function<Value()>& wrapper) {
  const Intercepting off(false);
  log.note(Event::Kind::wrapper_call, "");
  if (log.provenance() && !device.is_cpu()) {
    visit(arguments, "", [&](const Value& value, const std::string& path) {
      if (value.kind == Value::Kind::tensor && value.tensor.is_cpu() && !value.tensor.is_floating_point()) {
        log.note(Event::Kind::argument_moved, path);
      }
    });
  }
  log.inside_call = true;
  const auto leave = c10::make_scope_exit([&] { log.inside_call = false; });
  if (before_call) before_call(arguments);
  rows_seen_.clear();
  got_whole_ = 0;
  whole_size_ = count_elements(arguments);

  const SpreadRepairs& repairs = trial.spread;
  if (trial.wrapping == Wrapping::wrapper &&
      (trial.strategy == StrategyKind::ddp || (repairs.plan.empty() && !repairs.keep_state))) {
    const Intercepting on(true);
    return wrapper();
  }
  if (trial.wrapping != Wrapping::whole && trial.strategy == StrategyKind::dp) return spread(arguments);
  return forward_whole(arguments);
}

Value Session::forward_whole(const Value& arguments) {
  const Value moved = model->moves_arguments() && !device.is_cpu() ? arguments.to(device) : arguments;
  const Intercepting on(true);
  return model->forward(moved);
}

std::vector<Value> Session::forward_in_series(const std::vector<Value>& shards) {
  const auto restore_start = model->save_state();
  std::vector<Value> outputs(shards.size());
  // The first shard goes last, so that its writes need no undoing.
  for (size_t turn = 1; turn <= shards.size(); ++turn) {
    const size_t index = turn % shards.size();
    if (turn > 1) restore_start();
    const ReplicaScope scope(static_cast<int>(index));
    outputs[index] = model->forward(shards[index]);
  }
  return outputs;
}

Value Session::spread(const Value& arguments) {
  const SplitPlan& plan = trial.spread.plan;
  const bool in_series = trial.wrapping == Wrapping::series;
  const std::vector<c10::Device> devices = in_series ? std::vector(trial.gpus, device) : replica_devices();
  const auto restore = plan.whole_widths || trial.spread.keep_state ? model->save_state() : nullptr;
  if (plan.whole_widths) {
    const at::NoGradGuard no_grad;
    widths.begin(Widths::Mode::note);
    forward_whole(arguments);
    restore();
    widths.begin(Widths::Mode::force);
  }
  const bool planned = plan.changes_inputs() || !plan.joins.empty();
  const Split split = planned ? split_by_plan(arguments, plan, devices, model->split_axis())
                              : Split{.shards = model->scatter(arguments, devices)};
  const std::vector<Value> outputs =
      in_series ? forward_in_series(split.shards) : model->forward_replicas(split.shards);
  widths.begin(Widths::Mode::watch);
  Value joined =
      planned ? join_by_plan(outputs, split, plan, device, model->split_axis()) : model->gather(outputs, device);
  if (trial.spread.keep_state) {
    restore();
    forward_whole(arguments);
  }
  return joined;
}

Value Session::enter(const Value& arguments) {
  const Intercepting off(false);
  Value entered = trial.model.keep_on_cpu.empty() ? arguments : keep_on_cpu(arguments, "", trial.model.keep_on_cpu);
  if (log.provenance()) {
    visit(entered, "", [&](const Value& value, const std::string& path) {
      if (value.has_tensor()) log.set_origin(value.tensor, {Origin::Kind::argument, path});
    });
  }
  // A subclass of the wrapper may make its replicas itself, and then they have no index.
  const bool own_replicas =
      trial.wrapping == Wrapping::wrapper && trial.strategy == StrategyKind::dp && !log.inside_call;
  if (EventLog::replica() >= 0 || own_replicas) {
    const int64_t rows =
        leading_rows(entered, trial.spread.plan.rows_from.empty() ? model->split_axis() : trial.spread.plan.rows_axis);
    const std::scoped_lock lock(mutex_);
    if (own_replicas || !rows_seen_.contains(EventLog::replica())) rows_seen_.emplace(EventLog::replica(), rows);
    if (count_elements(entered) == whole_size_) ++got_whole_;
  }
  return entered;
}

void Session::close_call() {
  CallSummary& made = summary.calls.emplace_back();
  made.uncut = std::exchange(got_whole_, 0) > 1 && trial.spread.plan.filler == Filler::none;
  for (const auto& [replica, rows] : std::exchange(rows_seen_, {})) made.shard_rows.push_back(rows);
}

void Session::returned(const Value& output) {
  const Intercepting off(false);
  const int call = static_cast<int>(summary.calls.size());
  close_call();
  visit(output, "output", [&](const Value& value, const std::string& path) {
    if (!value.has_tensor() || trial.instruments.memory_only) return;
    if (small_outputs_only && value.tensor.numel() > kSmallOutput) return;
    const int64_t before = writer.whole_bytes();
    writer.add(record_name(log.step, TensorRole::output, path, call), value.tensor);
    summary.output_bytes += writer.whole_bytes() - before;
  });
}

// A weight that depends on the value alone is the same wherever its row runs, and in whichever layout.
at::Tensor Session::weigh(const Value& output) const {
  at::Tensor loss;
  visit(output, "", [&](const Value& value, const std::string& /*path*/) {
    if (!value.has_tensor() || !value.tensor.requires_grad() || value.tensor.numel() == 0) return;
    at::Tensor term = value.tensor.is_complex() ? at::view_as_real(value.tensor) : value.tensor;
    // The weighting takes several copies of the output, which are not the model's memory.
    if (trial.instruments.memory_only) term = term.mean();
    term = at::where(term.abs() < 1e4, term, at::zeros_like(term));  // leaves masks out
    // A vector may be the replicas' scalars, which only a plain mean joins.
    if (term.dim() > 1) term = term * (1 + 0.5 * at::sin(3 * term.detach().tanh()));
    loss = loss.defined() ? loss + term.mean() : term.mean();
  });
  return loss;
}

std::vector<c10::Device> Session::replica_devices() const {
  std::vector<c10::Device> devices;
  devices.reserve(placement.device_indices.size());
  for (const int index : placement.device_indices)
    devices.emplace_back(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  return devices;
}

at::ScalarType Session::weights_dtype() const {
  for (const auto& [name, parameter] : parameters) {
    if (parameter.is_floating_point()) return parameter.scalar_type();
  }
  return c10::get_default_dtype_as_scalartype();
}

}  // namespace dpcheck
