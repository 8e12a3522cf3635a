#include <ATen/ATen.h>

#include <set>

#include "engine/intercept/interceptors.h"

namespace dpcheck {

bool is_step_function(OpCall& call) {
  static const std::set<std::string_view> names{"sign", "sgn", "round", "floor", "ceil",   "trunc",
                                                "gt",   "ge",  "lt",    "le",    "argmax", "argmin"};
  return names.contains(call.name()) && call.values()[0].isTensor() && call.values()[0].toTensor().is_floating_point();
}

Interceptor settle_ties() {
  return [](OpCall& call) {
    constexpr double kGrid = 0x1p-18;  // above float32's rounding of numbers near 1
    for (size_t i = 0; is_step_function(call) && i < call.values().size(); ++i) {
      if (call.aliases(i)) continue;
      call.values()[i] = change_tensors(call.values()[i], [](const at::Tensor& one) {
        return one.is_floating_point() ? ((one.to(at::kDouble) / kGrid).round() * kGrid).to(one.scalar_type()) : one;
      });
    }
    call.proceed();
  };
}

}  // namespace dpcheck
