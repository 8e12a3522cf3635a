#include "supervisor/check/scenario_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "supervisor/check/coverage.h"
#include "supervisor/check/soaking.h"
#include "supervisor/input/codes.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

// The command line overrides the YAML file, and that the model's code. Accepted differences add up.
Declarations merge(Declarations merged, const Declarations& yaml, const Options& options) {
  if (!yaml.strategies.empty()) merged.strategies = yaml.strategies;
  if (!options.strategies.empty()) merged.strategies.clear();
  for (const StrategyKind strategy : options.strategies) merged.strategies.push_back(to_string(strategy));
  if (!yaml.expect.empty()) merged.expect = yaml.expect;
  if (!options.replayed.empty()) merged.expect.clear();
  if (yaml.hard_splits) merged.hard_splits = yaml.hard_splits;
  if (yaml.steps || options.steps) merged.steps = options.steps ? options.steps : yaml.steps;
  for (const auto* more : {&yaml.accept, &options.accept})
    merged.accept.insert(merged.accept.end(), more->begin(), more->end());
  for (const auto* codes : {&merged.accept, &merged.expect}) std::ranges::for_each(*codes, require_code);
  return merged;
}

void review(ScenarioResult& result, const Declarations& declared) {
  for (const std::string& entry : declared.accept) {
    const bool used = std::ranges::any_of(result.findings, [&](const Finding& finding) {
      return std::ranges::any_of(finding.modules,
                                 [&](const std::string& module) { return accepts(entry, finding.code, module); });
    });
    if (!used) result.warnings.push_back(fmt::format("`accept` has `{}`, which matches nothing", entry));
  }
  if (result.verdict() == Verdict::consistent &&
      std::ranges::count(result.runs, RunResult::Status::failed, &RunResult::status) > 0)
    result.doubts.emplace_back("a run has failed, and no accepted finding explains that");
  const bool spread = std::ranges::any_of(
      result.runs, [](const RunResult& run) { return run.strategy && run.status != RunResult::Status::skipped; });
  if (!spread && result.verdict() == Verdict::consistent) result.doubts.emplace_back("nothing ran on several GPUs");
}

// Returns false if it must be done again with `whole_batches`.
bool climb(const Options& options, Cluster& cluster, WorkerPools& pools, int gpus_present, const Progress& progress,
           bool whole_batches, ScenarioResult& result) {
  const ScenarioFile& file = result.file;
  if (!file.error.empty()) throw BadScenario(file.error);
  int most_gpus = 1;
  for (const GpuSetup& setup : setups_for_ranks(options, cluster, gpus_present))
    most_gpus = std::max(most_gpus, setup.gpus);
  progress("loading");
  TrialRunner runner(cluster, pools, load_for(file, options, most_gpus), gpus_present, options.timeout);
  const Description& description = runner.description();
  for (const std::string& note : cluster.left_out()) add_once(result.notes, note);
  result.torch_version = description.torch_version;
  note_hidden(description.hidden_libraries, result);
  result.coverage.batches_scanned = description.batches_scanned;
  if (!description.models.empty()) {
    result.file.name = result.file.source.model = description.models.front();
    result.other_models.assign(description.models.begin() + 1, description.models.end());
  }
  const Declarations declared = merge(description.declared, file.declared, options);
  result.expect = declared.expect;
  const std::vector<StrategyKind> strategies = parse_strategies(declared.strategies);

  Judge judge(runner);
  if (description.has_wrap) judge.reference_devices = Devices::virtual_gpu;
  const CheckContext check{runner, judge, options, declared, result, progress};
  RungLog log(check);
  Ladder ladder(check, log, whole_batches);
  const auto climb_all = [&] {
    for (const StrategyKind strategy : strategies) {
      // A model that crashes, hangs or fails on the CPU would only do so again.
      if (!result.runs.empty() && result.runs.front().status == RunResult::Status::failed && !result.blocked.empty())
        break;
      const std::vector<GpuSetup> setups = setups_for(strategy, options, cluster, gpus_present);
      if (!setups.empty()) {
        ladder.climb(strategy, setups);
      } else {
        log.skip({strategy, Devices::real, 2}, "it uses the GPUs of rank 0's host, which has one");
      }
    }
  };
  const std::vector<GpuSetup> soaked = setups_for(strategies.front(), options, cluster, gpus_present);
  if (options.soak_seconds > 0) {
    climb_and_soak(check, log, ladder, climb_all,
                   soaked.empty() ? setups_for_ranks(options, cluster, gpus_present) : soaked);
  } else {
    climb_all();
  }
  review(result, declared);
  if (ladder.sample_misleads()) return false;
  result.ran_short = runner.ran_short();
  for (const Finding& finding : result.findings) {
    Descriptor& record = result.batches.emplace_back();
    if (!finding.smallest.empty()) runner.compute(ExportBatches{finding.smallest}, {}, &record);
  }
  return true;
}

constexpr int kTriesAfterKill = 2;

}  // namespace

ScenarioResult check_scenario(const ScenarioFile& file, const Options& options, Cluster& cluster, WorkerPools& pools,
                              int gpus_present, const Progress& progress) {
  const auto began = std::chrono::steady_clock::now();
  ScenarioResult result{file};
  for (int tries = 1;; ++tries) {
    try {
      if (!climb(options, cluster, pools, gpus_present, progress, false, result)) {
        result = {.file = file, .notes = {"a few rows could not stand for the batches, so they were checked whole"}};
        climb(options, cluster, pools, gpus_present, progress, true, result);
      }
    } catch (const Interrupted&) {
      if (result.runs.empty()) throw;
      result.doubts.emplace_back(kInterruptedEarly);
    } catch (const BadScenario& error) {
      result.unreadable = true;
      result.doubts = {fmt::format("{}: {}", file.path, error.what())};
    } catch (const WorkerLost& lost) {
      if (lost.killed && tries < kTriesAfterKill) {
        result = {.file = file, .notes = {"it was checked again, since " + lost.failure.message + " from outside"}};
        continue;
      }
      result.doubts.push_back(lost.killed ? lost.failure.message + " from outside, as happens when memory runs out"
                                          : lost.what());
      result.ran_short = lost.killed;
    } catch (const CannotCheck& error) {
      result.doubts.emplace_back(error.what());
    }
    break;
  }
  result.fail_on_warnings = options.fail_on_warnings;
  result.order_findings();
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return result;
}

}  // namespace dpcheck
