#include "supervisor/check/ladder.h"

namespace dpcheck {

void Ladder::climb(StrategyKind strategy, const std::vector<GpuSetup>& setups) {
  Trial base{.strategy = strategy, .batches = check_.given_batches()};
  const bool fits = one_gpu_.fits(base, setups.back().devices);
  if (fits && !sample_) sample_ = find_sample(check_, reference_, base, setups);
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
    } else if (sample_) {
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
