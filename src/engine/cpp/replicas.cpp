#include "engine/cpp/replicas.h"

#include <ATen/ThreadLocalState.h>
#include <c10/core/DeviceGuard.h>

#include <future>

#include "engine/cpp/call_sites.h"
#include "engine/devices/devices.h"
#include "engine/intercept/event_log.h"

namespace dpcheck {
namespace {

NamedTensors distinct(const torch::OrderedDict<std::string, at::Tensor>& named) {
  NamedTensors tensors;
  std::set<const c10::TensorImpl*> seen;
  for (const auto& item : named) {
    if (item.value().defined() && seen.insert(item.value().unsafeGetTensorImpl()).second)
      tensors.emplace_back(item.key(), item.value());
  }
  return tensors;
}

}  // namespace

NamedTensors parameters_of(const torch::nn::Module& module) { return distinct(module.named_parameters()); }
NamedTensors buffers_of(const torch::nn::Module& module) { return distinct(module.named_buffers()); }

void move_module(torch::nn::Module& module, c10::Device device, Precision precision) {
  // Module::to(dtype) would turn integer buffers into floats as well.
  for (const NamedTensors& group : {parameters_of(module), buffers_of(module)}) {
    for (const auto& [name, tensor] : group) {
      if (precision == Precision::float64 && tensor.is_floating_point())
        tensor.set_data(tensor.detach().to(at::kDouble));
    }
  }
  module.to(device);
}

void link_replica(const Net& blank, const Net& original, c10::Device device, bool first) {
  const NamedTensors sources = parameters_of(*original.module);
  const NamedTensors parameters = parameters_of(*blank.module);
  TORCH_CHECK(parameters.size() == sources.size(), "`model` built another module than it did before");
  for (size_t i = 0; i < sources.size(); ++i) {
    parameters[i].second.set_requires_grad(false).set_data(
        at::empty_like(sources[i].second, at::TensorOptions(device)));
  }
  blank.module->to(device);  // lets RNNs gather their weights in one block, for cuDNN
  for (size_t i = 0; i < sources.size(); ++i) parameters[i].second.copy_(sources[i].second);

  const NamedTensors buffers = buffers_of(*blank.module);
  const NamedTensors kept = buffers_of(*original.module);
  for (size_t i = 0; i < buffers.size(); ++i) {
    buffers[i].second.set_data(kept.at(i).second.to(device, kept[i].second.scalar_type(), false, /*copy=*/!first));
  }
  // Parents come first, so each module's own mode is the one that stays.
  const auto modules = blank.module->modules();
  const auto models = original.module->modules();
  for (size_t i = 0; i < modules.size(); ++i) modules[i]->train(models.at(i)->is_training());
}

std::vector<Value> parallel_apply(const std::vector<c10::Device>& devices, const std::function<Value(size_t)>& body) {
  const at::ThreadLocalState caller;
  std::vector<std::future<Value>> running;
  running.reserve(devices.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    running.push_back(std::async(std::launch::async, [&, i] {
      const at::ThreadLocalStateGuard inherited(caller);
      const c10::DeviceGuard device(devices[i]);
      const ReplicaScope scope(static_cast<int>(i));
      try {
        return body(i);
      } catch (...) {
        throw current_user_error();
      }
    }));
  }
  std::vector<Value> outputs;
  outputs.reserve(running.size());
  for (std::future<Value>& replica : running) outputs.push_back(replica.get());
  return outputs;
}

UserError current_user_error() {
  try {
    throw;
  } catch (const UserError& error) {
    return error;
  } catch (const std::exception& error) {
    Failure failure = failure_of(error);
    if (dynamic_cast<const c10::Error*>(&error) != nullptr) failure.where = take_error_site();
    failure.replica = EventLog::replica();
    return UserError(failure);
  } catch (...) {
    return UserError({.message = "an exception that is no std::exception"});
  }
}

}  // namespace dpcheck
