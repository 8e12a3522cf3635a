#include "engine/intercept/interceptors.h"

namespace dpcheck {

namespace {

// GradScaler's operators insist on float32 for the scale and the overflow flag, which it holds exactly.
void proceed_with_float_scale(OpCall& call) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  for (size_t i = 0; i < call.values().size(); ++i) {
    c10::IValue& value = call.values()[i];
    if (!value.isTensor() || !value.toTensor().is_floating_point()) continue;
    const at::Tensor narrow = value.toTensor().to(at::kFloat);
    if (call.writes(i)) written.emplace_back(value.toTensor(), narrow);
    value = narrow;
  }
  call.proceed();
  for (const auto& [wide, narrow] : written) wide.copy_(narrow);
}

// An average of the weights stays narrow until it is called, and `lerp_` takes no wider tensor than it writes.
void proceed_in_own_dtype(OpCall& call) {
  const std::vector<at::Tensor> tensors = call.tensors();
  for (c10::IValue& value : call.values().subspan(1)) {
    value = change_tensors(value, [&](const at::Tensor& tensor) { return tensor.to(tensors.at(0).scalar_type()); });
  }
  call.proceed();
}

}  // namespace

Interceptor widen_to_float64() {
  return [](OpCall& call) {
    if (call.is_collective() || call.name() == "view") return call.proceed();
    if (call.name().starts_with("_amp_")) return proceed_with_float_scale(call);
    if (call.name().ends_with("lerp_")) return proceed_in_own_dtype(call);
    for (size_t i = 0; i < call.values().size(); ++i) {
      c10::IValue& value = call.values()[i];
      if (value.isInt() && call.argument_name(i) == "dtype" && at::isFloatingType(value.toScalarType())) {
        value = at::kDouble;
      } else if (!call.aliases(i)) {  // a write to a copy, or through a view of one, would be lost
        value = change_tensors(value, [](const at::Tensor& tensor) {
          return tensor.is_floating_point() && tensor.scalar_type() != at::kDouble ? tensor.to(at::kDouble) : tensor;
        });
      }
    }
    call.proceed();
  };
}

}  // namespace dpcheck
