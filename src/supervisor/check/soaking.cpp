#include "supervisor/check/soaking.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/coverage.h"

namespace dpcheck {
namespace {

void add_soak_finding(const Finding& finding, ScenarioResult& result) {
  result.findings.push_back(finding);
  const Trial& trial = finding.trial;
  const bool single = trial.wrapping == Wrapping::whole;
  for (RunResult& run : result.runs) {
    if (run.devices == trial.devices &&
        (single ? !run.strategy : run.strategy == trial.strategy && run.gpus == trial.gpus))
      run.status = RunResult::Status::failed;
  }
}

}  // namespace

void climb_and_soak(const CheckContext& check, RungLog& log, const Ladder& ladder, const std::function<void()>& climb,
                    const std::vector<GpuSetup>& setups) {
  ScenarioResult& result = check.result;
  std::map<Devices, int> widest;
  for (const GpuSetup& setup : setups) widest[setup.devices] = std::max(widest[setup.devices], setup.gpus);
  Soak soak(check.judge, widest, check.options.soak_seconds, check.progress);
  log.before_diagnosis = [&](const Trial& trial, const Outcome& outcome) { soak.clear_machine(trial, outcome); };
  try {
    climb();
    if (const std::optional<FailedTrial> failed = soak.run(ladder.passed_trials())) {
      const size_t known = result.findings.size();
      RunResult run{failed->trial.strategy, failed->trial.devices, failed->trial.gpus};
      log.examine(failed->trial, failed->against, failed->outcome, run);
      log.add_run(run);
      for (size_t i = known; i < result.findings.size(); ++i) {
        result.findings[i].evidence.push_back(
            fmt::format("the soak found this with the weights of seed {}", check.options.seed + failed->trial.reseed));
      }
      add_once(result.notes, "the soak ended at its first failure");
    } else if (!soak.unplaced()) {
      for (const std::string& note : soak.notes()) add_once(result.notes, note);
    }
    if (soak.unplaced()) add_soak_finding(*soak.unplaced(), result);
  } catch (const MachineFault& fault) {
    add_soak_finding(fault.finding, result);
    result.blocked = "the machine is at fault, so the model was checked no further";
  }
  log.before_diagnosis = nullptr;
}

}  // namespace dpcheck
