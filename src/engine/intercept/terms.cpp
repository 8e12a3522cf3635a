#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "engine/intercept/interceptors.h"
#include "engine/tensors/compare.h"

namespace dpcheck {
namespace {

constexpr int kMostTerms = 24;  // for each shard and step

at::Tensor sample_gradient_of(const at::Tensor& term, const NamedTensors& parameters) {
  std::vector<at::Tensor> gradients(parameters.size());
  std::vector<at::Tensor> trained;
  for (const auto& [name, parameter] : parameters) {
    if (parameter.requires_grad()) trained.push_back(parameter);
  }
  const auto found = torch::autograd::grad({term}, trained, {}, /*retain_graph=*/true, false, /*allow_unused=*/true);
  for (size_t i = 0, next = 0; i < parameters.size(); ++i) {
    if (parameters[i].second.requires_grad()) gradients[i] = found[next++];
  }
  at::Tensor sample = gradient_sample(parameters, gradients);
  if (!term.isfinite().item<bool>()) sample[0] = std::nan("");
  return sample;
}

}  // namespace

// Terms are recorded only where shards run in series, so this needs no lock.
Interceptor record_terms(EventLog& log, RecordWriter& writer, const NamedTensors& parameters,
                         std::function<int()> shard) {
  return [&, running_shard = std::move(shard),
          counts = std::make_shared<std::map<std::pair<int, int>, int>>()](OpCall& call) {
    const bool may_reduce = at::GradMode::is_enabled() && !in_backward() && !call.is_collective() &&
                            std::ranges::any_of(call.tensors(), [](const at::Tensor& input) {
                              return input.requires_grad() && input.dim() > 0;
                            });
    call.proceed();
    if (!may_reduce || call.values().empty() || !call.values()[0].isTensor()) return;
    const at::Tensor& term = call.values()[0].toTensor();
    if (!term.requires_grad() || term.dim() != 0) return;

    const int step = log.step;
    const int shard = running_shard();
    const int ordinal = (*counts)[{step, shard}]++;
    if (ordinal >= kMostTerms) return;
    log.note(Event::Kind::reduction, std::to_string(ordinal), std::string(call.name()));
    try {
      writer.add(term_name(step, shard, ordinal), sample_gradient_of(term, parameters));
    } catch (const std::exception&) {
      // Reentrant checkpoints refuse this. The shard's whole gradient is recorded as a term in any case.
      (*counts)[{step, shard}] = kMostTerms;
    }
  };
}

}  // namespace dpcheck
