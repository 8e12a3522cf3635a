#include "engine/strategies/strategy.h"

#include "engine/strategies/data_parallel.h"
#include "engine/strategies/distributed_data_parallel.h"
#include "engine/tensors/compare.h"

namespace dpcheck {

std::unique_ptr<Strategy> make_strategy(const TrialContext& context) {
  if (context.trial.wrapping == Wrapping::whole) return std::make_unique<Strategy>(context);
  if (!context.trial.traits().process_per_gpu) return std::make_unique<DataParallel>(context);
  return std::make_unique<DistributedDataParallel>(context);
}

void Strategy::place(Model& model) {
  const Intercepting on(true);
  model.wrap();
}

Value Strategy::call(Model& model, const Value& arguments, const std::function<Value()>& /*wrapper*/) {
  return forward_whole(model, arguments, context_.device());
}

void Strategy::record_step(Model& model, StepSummary& /*summary*/) {
  RecordWriter& writer = context_.writer;
  const int step = context_.log.step;
  const NamedTensors parameters = model.parameters();
  std::vector<at::Tensor> gradients;
  for (const auto& [name, parameter] : parameters) {
    if (gradients.emplace_back(parameter.grad()).defined()) writer.add_gradient(step, name, gradients.back());
  }
  writer.add(gradient_sample_name(step), gradient_sample(parameters, gradients));
  if (context_.trial.has(repair::kHoldState)) return;
  for (const auto& [name, buffer] : model.buffers()) writer.add(record_name(step, TensorRole::buffer, name), buffer);
}

Value forward_whole(Model& model, const Value& arguments, c10::Device device) {
  const Value moved = model.moves_arguments() && !device.is_cpu() ? arguments.to(device) : arguments;
  const Intercepting on(true);
  return model.forward(moved);
}

}  // namespace dpcheck
