#include "engine/tensors/nudge.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <cmath>

namespace dpcheck {

void nudge(const NamedTensors& parameters, int seed, at::ScalarType autocast) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.is_floating_point()) continue;
    const at::ScalarType dtype = parameter.scalar_type() == at::kFloat ? autocast : parameter.scalar_type();
    const double step = std::ldexp(1, dtype == at::kHalf ? -10 : dtype == at::kBFloat16 ? -7 : -23);
    const at::Tensor signs = at::randint(2, parameter.sizes(), generator, at::kChar).mul_(2).sub_(1);
    parameter.variable_data().mul_(signs.to(parameter.options()).mul_(step).add_(1));
  }
}

}  // namespace dpcheck
