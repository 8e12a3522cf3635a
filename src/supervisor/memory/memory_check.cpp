#include "supervisor/memory/memory_check.h"

#include <fmt/format.h>

#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/growth.h"
#include "supervisor/memory/out_of_memory.h"
#include "supervisor/workers/gpu_setup.h"

namespace dpcheck {
namespace {

// One GPU first, unless the counts were given.
std::vector<Trial> memory_trials(const Options& options, const Declarations& declared, const Description& description,
                                 int gpus_present) {
  Trial base;
  for (const BatchSummary& batch : description.batches) base.batches.push_back({batch.index});
  const std::vector<StrategyKind> strategies =
      options.strategies.empty() ? parse_strategies(declared.strategies) : options.strategies;
  std::vector<int> counts = options.gpus;
  if (counts.empty()) counts = {1, std::max(gpus_present, 2)};

  std::vector<Trial> trials;
  for (const int gpus : counts) {
    Options one = options;
    one.gpus = {gpus};
    base.devices = choose_setups(one, gpus_present, 1, [](int count) { return count; }).back().devices;
    base.gpus = gpus;
    base.wrapping = gpus == 1 ? Wrapping::whole : Wrapping::wrapper;
    for (const StrategyKind strategy : strategies) {
      base.strategy = strategy;
      trials.push_back(base);
      if (gpus == 1) break;
    }
  }
  return trials;
}

Finding shortage_in(const MemoryProfile& profile) {
  return {.code = kOutOfMemory.name(),
          .message = fmt::format("batch {} ({}) needs {}, and there is room for {}", profile.worst_batch,
                                 profile.worst_size, format_bytes(profile.peak), format_bytes(profile.capacity)),
          .fix = profile.most_rows > 0
                     ? fmt::format("use at most {} in a step, and accumulate gradients to make up for it",
                                   counted(*profile.most_rows, "such row"))
                     : "use shorter rows, or a smaller model",
          .trial = profile.trial,
          .batch = profile.worst_batch,
          .confirmed = profile.most_rows > 0};
}

}  // namespace

void check_memory(const ScenarioFile& file, const Options& options, Cluster& cluster, MemoryResult& result) {
  if (!file.error.empty()) throw BadScenario(file.path + ": " + file.error);
  if (options.devices != Devices::virtual_gpu) result.results.gpus = find_gpus(cluster, gpus_wanted(options, cluster));
  const int present = static_cast<int>(result.results.gpus.size());
  const int most_gpus = options.gpus.empty() ? std::max(present, 2) : std::ranges::max(options.gpus);
  WorkerPools pools;
  TrialRunner runner(cluster, pools, load_for(file, options, most_gpus), present, options.timeout);
  const Description& description = runner.description();
  const std::vector<Trial> trials = memory_trials(
      options, file.declared.strategies.empty() ? description.declared : file.declared, description, present);

  ScenarioResult scenario{.file = file, .torch_version = description.torch_version};
  scenario.coverage.batches_scanned = description.batches_scanned;
  for (const Trial& trial : trials) {
    try {
      const MemoryProfile& profile = result.profiles.emplace_back(profile_memory(runner, trial));
      if (!profile.fits) scenario.findings.push_back(shortage_in(profile));
    } catch (const CannotCheck& error) {
      // Several GPUs are only an extra, unless they were asked for.
      if (result.profiles.empty() || !options.gpus.empty()) throw;
      scenario.not_checked.push_back(fmt::format("{} on {}: {}", to_string(trial.strategy), trial.gpus, error.what()));
    }
  }
  Trial alone = trials.front();
  std::tie(alone.wrapping, alone.gpus) = std::pair(Wrapping::whole, 1);
  try {
    if (const std::optional<Finding> growth = find_growth(runner, alone)) scenario.findings.push_back(*growth);
  } catch (const CannotCheck& error) {
    scenario.not_checked.push_back(fmt::format("whether memory grows: {}", error.what()));
  }
  result.results.scenarios.push_back(scenario);
}

}  // namespace dpcheck
