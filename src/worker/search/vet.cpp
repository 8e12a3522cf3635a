// Cutting a batch that holds indices corrupts it, so a derived batch has to earn its place.
#include <ATen/ATen.h>

#include "compare/records.h"
#include "compare/statistics.h"
#include "worker/search/experiments.h"

namespace dpcheck {
namespace {

std::map<std::string, at::Tensor> tensors_in(const NamedTensors& record, int step, TensorRole role) {
  std::string prefix = record_name(step, role, "");
  prefix.resize(prefix.size() - 2);  // of any call
  std::map<std::string, at::Tensor> found;
  for (const auto& [name, tensor] : record) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

bool is_finite(const NamedTensors& record, int step) {
  for (const TensorRole role : {TensorRole::loss, TensorRole::gradient}) {
    for (const auto& [name, tensor] : tensors_in(record, step, role)) {
      if (!tensor.isfinite().all().item<bool>()) return false;
    }
  }
  return true;
}

bool keeps_outputs(const std::map<std::string, at::Tensor>& before, const std::map<std::string, at::Tensor>& after) {
  return std::ranges::all_of(after, [&](const auto& named) {
    const auto original = before.find(named.first);
    const bool has_rows =
        original != before.end() && original->second.numel() > 1 && original->second.is_floating_point();
    return !has_rows || occurs_in(named.second, original->second).all().template item<bool>();
  });
}

}  // namespace

std::vector<bool> vet_batches(Workbench& bench, const VetBatches& request) {
  Runner runner(bench, request.trial, request.seat);
  NamedTensors& record = runner.session().record;
  std::vector<bool> accepted(request.trial.batches.size() - 1);
  try {
    runner.start();
    runner.step(0, {});
  } catch (const UserError&) {
    return accepted;
  }
  const auto original = tensors_in(record, 0, TensorRole::output);
  for (int step = 1; step <= std::ssize(accepted); ++step) {
    record.clear();
    try {
      runner.step(step, {});
    } catch (const UserError&) {
      continue;  // not a batch that this model takes even on one device
    }
    accepted[step - 1] =
        is_finite(record, step) &&
        (request.rows_interact || keeps_outputs(original, tensors_in(record, step, TensorRole::output)));
  }
  return accepted;
}

}  // namespace dpcheck
