#include "worker/intercept/interceptors.h"

namespace dpcheck {

Interceptor widen_to_float64() {
  return [](OpCall& call) {
    if (call.is_collective() || call.name() == "view") return call.proceed();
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
