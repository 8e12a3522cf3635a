#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "engine/intercept/interceptors.h"
#include "engine/tensors/compare.h"

namespace dpcheck {
namespace {

constexpr int kMostTerms = 64;  // for each shard and step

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

// Returns whether it wants the shard's further terms of this step.
using TermVisitor = std::function<bool(const at::Tensor& term, int shard, int ordinal, std::string_view operation)>;

struct TermCounts {
  std::mutex mutex;
  std::map<std::pair<int, int>, int> seen;  // by step and shard
};

Interceptor for_each_term(EventLog& log, std::function<int()> shard, TermVisitor visit_term) {
  return [&log, running_shard = std::move(shard), visit = std::move(visit_term),
          counts = std::make_shared<TermCounts>()](OpCall& call) {
    const bool may_reduce = at::GradMode::is_enabled() && !in_backward() && !call.is_collective() &&
                            std::ranges::any_of(call.tensors(), [](const at::Tensor& input) {
                              return input.requires_grad() && input.dim() > 0;
                            });
    call.proceed();
    if (!may_reduce || call.values().empty() || !call.values()[0].isTensor()) return;
    const at::Tensor& term = call.values()[0].toTensor();
    if (!term.requires_grad() || term.dim() != 0) return;
    const std::scoped_lock lock(counts->mutex);
    int& count = counts->seen[{log.step, running_shard()}];
    if (count < kMostTerms) count = visit(term, running_shard(), count, call.name()) ? count + 1 : kMostTerms;
  };
}

}  // namespace

Interceptor record_terms(EventLog& log, RecordWriter& writer, const NamedTensors& parameters,
                         std::function<int()> shard) {
  return for_each_term(log, std::move(shard), [&](const at::Tensor& term, int own, int ordinal, std::string_view name) {
    log.note(Event::Kind::reduction, std::to_string(ordinal), std::string(name));
    try {
      writer.add(term_name(log.step, own, ordinal), sample_gradient_of(term, parameters));
    } catch (const std::exception&) {
      return false;  // Reentrant checkpoints refuse this. The shard's whole gradient is recorded as a term in any case.
    }
    return true;
  });
}

Interceptor weigh_terms(EventLog& log, const Trial& trial, std::function<int()> shard) {
  std::map<std::array<int, 3>, double> factors;
  for (const Repair& term : trial.all(repair::kWeighTerm))
    factors[{term.integer(0), term.integer(1), term.integer(2)}] = term.numbers.at(3);
  return for_each_term(log, std::move(shard), [&log, factors](const at::Tensor& term, int own, int ordinal, auto) {
    if (const auto found = factors.find({log.step, own, ordinal}); found != factors.end())
      term.register_hook([factor = found->second](const at::Tensor& gradient) { return gradient * factor; });
    return true;
  });
}

}  // namespace dpcheck
