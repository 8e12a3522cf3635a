#include "engine/run/first_weights.h"

#include <ATen/ATen.h>

#include "engine/tensors/digest.h"
#include "engine/tensors/pieces.h"

namespace dpcheck {

FirstWeights::FirstWeights(const NamedTensors& parameters, bool copy_all) {
  for (const auto& [name, parameter] : parameters) {
    if (parameter.is_complex()) continue;
    all_.push_back(copy_all || !goes_in_pieces(parameter) ? First{name, parameter, snapshot(parameter)}
                                                          : First{name, parameter, {}, digest(parameter)});
  }
}

void FirstWeights::restore(const std::function<void(const std::string&, const at::Tensor&)>& moved) {
  for (const First& first : all_) {
    const at::Tensor& parameter = first.parameter;
    if (!first.copy.defined()) {
      lost_ = lost_ || digest(parameter) != first.digest;
    } else if (parameter.sizes() == first.copy.sizes() && !parameter.detach().cpu().equal(first.copy)) {
      moved(first.name, parameter);
      parameter.variable_data().copy_(first.copy);
    }
  }
}

}  // namespace dpcheck
