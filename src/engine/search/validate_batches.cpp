// Cutting a batch that holds indices corrupts it, so a derived batch is used only if its rows keep their outputs.
#include <ATen/ATen.h>

#include "engine/search/experiments.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/pieces.h"
#include "engine/tensors/rough_match.h"

namespace dpcheck {
namespace {

// Takes the outputs of the first step for the pools, and holds each later step's tensors against them.
class Validation {
 public:
  explicit Validation(bool rows_interact) : rows_interact_(rows_interact) {}

  void see(const std::string& key, const at::Tensor& given) {
    const std::optional<RecordName> name = parse_record_name(key);
    if (!name || name->role == TensorRole::buffer) return;
    const at::Tensor tensor = readable(given);
    const std::pair output(name->call, name->name);
    if (name->role != TensorRole::output) {
      sound = sound && (name->step == 0 || is_finite(tensor));
    } else if (name->step > 0) {
      sound = sound && (!pools_.contains(output) || pools_.at(output).holds(tensor).all().item<bool>());
    } else if (!rows_interact_ && tensor.numel() > 1 && tensor.is_floating_point()) {
      pools_.emplace(output, tensor);
    }
  }

  bool sound = true;

 private:
  // The extremes show every NaN and infinity, without a temporary of the tensor's size.
  static bool is_finite(const at::Tensor& tensor) {
    return tensor.numel() == 0 || at::stack({tensor.min(), tensor.max()}).isfinite().all().item<bool>();
  }

  bool rows_interact_;
  std::map<std::pair<int, std::string>, ValueSet> pools_;
};

}  // namespace

std::vector<bool> validate_batches(LoadedScenario& scenario, const ValidateBatches& request) {
  StepRunner runner(scenario, request.trial, request.placement);
  Validation validation(request.rows_interact);
  runner.context().writer.diverted = std::bind_front(&Validation::see, &validation);
  const auto takes = [&](int step) {
    validation.sound = true;
    try {
      if (step == 0) runner.start();
      runner.step(step);
      return validation.sound;
    } catch (const UserError&) {
      return false;
    }
  };
  std::vector<bool> accepted(request.trial.batches.size() - 1);
  if (!takes(0)) return accepted;
  for (int step = 1; step <= std::ssize(accepted); ++step) accepted[step - 1] = takes(step);
  return accepted;
}

}  // namespace dpcheck
