#include "engine/strategies/data_parallel.h"

#include <ATen/core/grad_mode.h>

#include "engine/parallel/planned_split.h"

namespace dpcheck {

Value DataParallel::call(Model& model, const Value& arguments, const std::function<Value()>& wrapper) {
  const Trial& trial = context().trial;
  if (trial.wrapping == Wrapping::series || !trial.plan.empty() || trial.has(repair::kKeepState))
    return call_in_parts(model, arguments);
  const Intercepting on(true);
  return wrapper();
}

// Scatter, replicas and gather one by one, so that a repair can take the place of each.
Value DataParallel::call_in_parts(Model& model, const Value& arguments) {
  const Trial& trial = context().trial;
  const SplitPlan& plan = trial.plan;
  const c10::Device device = context().device();
  Widths& widths = context().widths;
  const bool in_series = trial.wrapping == Wrapping::series;
  const bool keeps_state = trial.has(repair::kKeepState);
  const std::vector<c10::Device> devices = in_series ? std::vector(trial.gpus, device) : context().devices;
  const auto restore = plan.whole_widths || keeps_state ? model.save_state() : nullptr;
  if (plan.whole_widths) {
    const at::NoGradGuard no_grad;
    widths.begin(Widths::Mode::note);
    forward_whole(model, arguments, device);
    restore();
    widths.begin(Widths::Mode::force);
  }
  const bool planned = plan.changes_inputs() || !plan.joins.empty();
  const Split split = planned ? split_by_plan(arguments, plan, devices, model.split_axis())
                              : Split{.shards = model.scatter(arguments, devices)};
  const std::vector<Value> outputs =
      in_series ? forward_in_series(model, split.shards) : model.forward_replicas(split.shards);
  widths.begin(Widths::Mode::watch);
  Value joined =
      planned ? join_by_plan(outputs, split, plan, device, model.split_axis()) : model.gather(outputs, device);
  if (keeps_state) {
    restore();
    forward_whole(model, arguments, device);
  }
  return joined;
}

std::vector<Value> forward_in_series(Model& model, const std::vector<Value>& shards) {
  const auto restore_start = model.save_state();
  std::vector<Value> outputs(shards.size());
  // The first shard goes last, so that its writes need no undoing.
  for (size_t turn = 1; turn <= shards.size(); ++turn) {
    const size_t index = turn % shards.size();
    if (turn > 1) restore_start();
    const ReplicaScope scope(static_cast<int>(index));
    outputs[index] = model.forward(shards[index]);
  }
  return outputs;
}

}  // namespace dpcheck
