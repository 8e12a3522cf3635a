#include <ATen/autocast_mode.h>
#include <fmt/format.h>

#include "engine/devices/devices.h"
#include "engine/intercept/interceptors.h"

namespace dpcheck {
namespace {

bool is_rnn(const OpCall& call) {
  const std::string_view name = call.name();
  return name == "lstm" || name == "gru" || name == "rnn_tanh" || name == "rnn_relu";
}

bool takes_batch_statistics(OpCall& call) { return call.name() == "batch_norm" && call.argument("training")->toBool(); }

bool names_gpu(const c10::IValue& value) {
  if (value.isDevice()) return value.toDevice().is_cuda();
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_cuda();
}

// C++ has no frames to read the module from, but the operator's weights have its name.
std::string module_of_weights(OpCall& call, const EventLog& log) {
  for (const at::Tensor& tensor : call.tensors()) {
    const Origin origin = log.origin_of(tensor);
    if (origin.kind == Origin::Kind::parameter || origin.kind == Origin::Kind::buffer) {
      return origin.name.substr(0, origin.name.rfind('.'));
    }
  }
  return "";
}

}  // namespace

void Traits::report(Observation& seen) const {
  seen.drew_random = draws.drew();
  seen.drew_choices = draws.choices;
  seen.lost_autocast = lost_autocast;
  seen.used_batch_statistics = used_batch_statistics;
  seen.used_step_function = used_step_function;
  seen.used_rnn = used_rnn;
  seen.used_cudnn = used_cudnn;
}

Interceptor watch_traits(Traits& traits, EventLog& log, const Trial& trial, c10::Device device) {
  return [&, device](OpCall& call) {
    if (device.is_cpu() &&
        (std::ranges::any_of(call.values(), names_gpu) || at::autocast::is_autocast_enabled(c10::kCUDA) ||
         at::autocast::is_autocast_enabled(c10::kCPU))) {
      traits.needs_gpu = true;
    }
    if (at::autocast::is_autocast_enabled(c10::kCUDA)) traits.autocast = at::autocast::get_autocast_dtype(c10::kCUDA);
    if (is_rnn(call)) {
      const at::Tensor& input = call.values()[0].toTensor();
      traits.used_rnn = true;
      if (is_real(trial.devices) && at::cudnn_is_acceptable(input)) traits.used_cudnn = true;
      log.note(Event::Kind::rnn, module_of_weights(call, log));
    } else if (takes_batch_statistics(call)) {
      traits.used_batch_statistics = true;
      log.note(Event::Kind::batch_statistics, module_of_weights(call, log));
    } else if (is_step_function(call)) {
      traits.used_step_function = true;
    }
    const bool blocks = log.provenance() && is_real(trial.devices) && !call.is_collective() && !trial.has_ranks();
    const auto in_float16 = [&] { return std::ranges::count(call.tensors(), at::kHalf, &at::Tensor::scalar_type) > 0; };
    const bool may_lose = traits.call_in_bfloat16 && EventLog::replica() >= 0 && !trial.has(Probe::watch) &&
                          at::autocast::get_autocast_dtype(c10::kCUDA) == at::kHalf;
    call.proceed();
    if (may_lose && in_float16()) traits.lost_autocast = true;
    // As with CUDA_LAUNCH_BLOCKING, a kernel's error then shows at its own line.
    for (const at::Tensor& result : blocks ? call.tensors() : std::vector<at::Tensor>()) synchronize(result.device());
  };
}

Interceptor freeze_norms() {
  return [](OpCall& call) {
    if (takes_batch_statistics(call)) {
      *call.argument("training") = false;
      c10::IValue& mean = *call.argument("running_mean");
      if (!mean.isTensor() || !mean.toTensor().defined()) {
        const at::Tensor& input = call.values()[0].toTensor();
        mean = input.new_zeros({input.size(1)});
        *call.argument("running_var") = input.new_ones({input.size(1)});
      }
    }
    call.proceed();
  };
}

Interceptor suit_cudnn(EventLog& log) {
  return [&log](OpCall& call) {
    if (is_rnn(call)) {
      const std::string module = module_of_weights(call, log);
      c10::IValue& state = *call.argument("hx");
      state = change_tensors(state, [&](const at::Tensor& part) {
        if (!part.is_contiguous()) log.note(Event::Kind::rnn_for_cudnn, module, "state");
        return part.contiguous();
      });
      const bool differentiated =
          at::GradMode::is_enabled() && std::ranges::any_of(call.tensors(), &at::Tensor::requires_grad);
      if (differentiated && !call.argument("train")->toBool()) {
        *call.argument("train") = true;
        log.note(Event::Kind::rnn_for_cudnn, module, "eval");
      }
    }
    call.proceed();
  };
}

}  // namespace dpcheck
