#include "supervisor/check/ladder.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {

void Ladder::size_work(const Trial& base, const std::vector<GpuSetup>& setups) {
  // A soak looks for a faulty GPU, which must not be its own reference, and for single wrong entries.
  if (check_.options.thorough || check_.options.soak_seconds > 0 || sample_) return;
  if (!weights_) weights_ = weigh_model(check_, base);
  const Description& description = check_.description();
  if (check_.runner.folds_gradients) {
    add_once(check_.result.notes, "the model is large, so its gradients were compared by random sums of their entries");
    check_.judge.shares_references = description.sees_loss && !description.has_wrap && !description.has_shard;
  }
  if (!check_.options.replayed.empty() || (whole_batches_ && std::ranges::none_of(setups, is_real, &GpuSetup::devices)))
    return;
  sample_ = find_sample(check_, reference_, base, setups, *weights_);
  if (!sample_ || is_real(sample_->gpu)) return;
  const BatchRecipe& used = sample_->batches.front();
  check_.result.not_checked.push_back(
      fmt::format("the batches at their full size, such as {}: {} stood for that; --thorough takes them whole",
                  describe_batch({used.index}, description), describe_batch(used, description)));
}

bool Ladder::sample_misleads() const {
  const ScenarioResult& result = check_.result;
  if (!sample_ || is_real(sample_->gpu)) return false;
  if (result.verdict() != Verdict::inconsistent)
    return !result.doubts.empty() ||
           std::ranges::count(result.runs, RunResult::Status::skipped, &RunResult::status) > 0;
  const Finding& first = *std::ranges::find(result.findings, false, &Finding::accepted);
  // A wrapper makes a norm's statistics differ on any rows.
  const bool is_of_any_rows = std::ranges::all_of(result.findings, &Finding::warning);
  Trial trial = check_.judge.reference_for(first.trial, Against::whole);
  trial.precision = Precision::model;
  return !is_of_any_rows && std::ranges::any_of(sample_->batches, [&](const BatchRecipe& batch) {
    return batch.index == first.batch && !batch.rows.empty() && !keeps_outputs(check_, trial, batch);
  });
}

void Ladder::climb(StrategyKind strategy, const std::vector<GpuSetup>& setups) {
  Trial base{.strategy = strategy, .batches = check_.given_batches()};
  const bool fits = one_gpu_.fits(base, setups.back().devices);
  if (fits) size_work(base, setups);
  Trial on_cpu = base;
  if (sample_) on_cpu.batches = sample_->batches;
  const bool has_reference = fits && reference_.settle(on_cpu);
  std::map<Devices, std::optional<std::set<Repair>>> on_one_gpu;
  for (const GpuSetup& setup : setups) {
    const int faults_before = log_.faults();
    if (has_reference && !on_one_gpu.contains(setup.devices))
      on_one_gpu[setup.devices] = one_gpu_.check(on_cpu, setup.devices);
    const std::optional<std::set<Repair>> repairs = has_reference ? on_one_gpu[setup.devices] : std::nullopt;
    if (!repairs) {
      log_.skip_for_one_device(strategy, setup);
    } else if (sample_ && is_real(sample_->gpu)) {
      // The GPU can give the reference only with the repairs that it needs itself.
      if (log_.faults() > faults_before) log_.set_reference_repaired(true);
      base.repairs = *repairs;
      large_.check(base, setup, *sample_);
    } else {
      parallel_.check(on_cpu, setup);
    }
  }
}

}  // namespace dpcheck
