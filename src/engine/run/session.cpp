#include "engine/run/session.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "engine/tensors/compare.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

constexpr int64_t kSmallOutput = int64_t{1} << 20U;  // elements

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

void Session::begin_step() {
  calls_.clear();
  argument_elements_ = output_bytes_ = 0;
}

void Session::note(Event::Kind kind, const std::string& subject, const Location& where) {
  context_.log.note_at(kind, subject, "", [where] { return where; });
}

Value Session::route(const Value& arguments, const std::function<Value()>& wrapper) {
  const Intercepting off(false);
  EventLog& log = context_.log;
  log.note(Event::Kind::wrapper_call, "");
  if (log.provenance() && !device().is_cpu()) {
    visit(arguments, "", [&](const Value& value, const std::string& path) {
      if (value.kind == Value::Kind::tensor && value.tensor.is_cpu() && !value.tensor.is_floating_point()) {
        log.note(Event::Kind::argument_moved, path);
      }
    });
  }
  traits_.call_in_bfloat16 =
      at::autocast::is_autocast_enabled(c10::kCUDA) && at::autocast::get_autocast_dtype(c10::kCUDA) == at::kBFloat16;
  log.inside_call = true;
  const auto leave = c10::make_scope_exit([&] { log.inside_call = false; });
  if (options_.before_call) options_.before_call(arguments);
  rows_seen_.clear();
  got_whole_ = 0;
  whole_size_ = count_elements(arguments);
  argument_elements_ += whole_size_;
  return strategy_.call(*model_, arguments, wrapper);
}

Value Session::enter(const Value& arguments) {
  const Intercepting off(false);
  const std::set<std::string> kept = trial().subjects_of(repair::kKeepOnCpu);
  Value entered = kept.empty() ? arguments : keep_on_cpu(arguments, "", kept);
  if (context_.log.provenance()) {
    visit(entered, "", [&](const Value& value, const std::string& path) {
      if (value.has_tensor()) context_.log.set_origin(value.tensor, {Origin::Kind::argument, path});
    });
  }
  // A subclass of the wrapper may make its replicas itself, and then they have no index.
  const bool own_replicas = trial().has_replicas() && !inside_call();
  if (EventLog::replica() >= 0 || own_replicas) {
    const int64_t rows =
        leading_rows(entered, trial().plan.rows_from.empty() ? model_->split_axis() : trial().plan.rows_axis);
    const std::scoped_lock lock(mutex_);
    if (own_replicas || !rows_seen_.contains(EventLog::replica())) rows_seen_.emplace(EventLog::replica(), rows);
    if (count_elements(entered) == whole_size_) ++got_whole_;
  }
  return entered;
}

void Session::close_call() {
  CallSummary& made = calls_.emplace_back();
  made.uncut = std::exchange(got_whole_, 0) > 1 && trial().plan.filler == Filler::none;
  for (const auto& [replica, rows] : std::exchange(rows_seen_, {})) made.shard_rows.push_back(rows);
}

void Session::returned(const Value& output) {
  const Intercepting off(false);
  const int call = static_cast<int>(calls_.size());
  close_call();
  visit(output, "output", [&](const Value& value, const std::string& path) {
    if (!value.has_tensor() || trial().has(Probe::memory_only) || trial().has(Probe::printed)) return;
    if (options_.small_outputs_only && value.tensor.numel() > kSmallOutput) return;
    const int64_t before = context_.writer.whole_bytes();
    context_.writer.add(record_name(context_.log.step, TensorRole::output, path, call), value.tensor);
    output_bytes_ += context_.writer.whole_bytes() - before;
  });
}

// A weight that depends on the value alone is the same wherever its row runs, and in whichever layout.
at::Tensor Session::weigh(const Value& output) const {
  at::Tensor loss;
  visit(output, "", [&](const Value& value, const std::string& /*path*/) {
    if (!value.has_tensor() || !value.tensor.requires_grad() || value.tensor.numel() == 0) return;
    at::Tensor term = value.tensor.is_complex() ? at::view_as_real(value.tensor) : value.tensor;
    // The weighting takes several copies of the output, which are not the model's memory.
    if (trial().has(Probe::memory_only)) term = term.mean();
    term = at::where(term.abs() < 1e4, term, at::zeros_like(term));  // leaves masks out
    // A vector may be the replicas' scalars, which only a plain mean joins.
    if (term.dim() > 1) term = term * (1 + 0.5 * at::sin(3 * term.detach().tanh()));
    loss = loss.defined() ? loss + term.mean() : term.mean();
  });
  return loss;
}

}  // namespace dpcheck
