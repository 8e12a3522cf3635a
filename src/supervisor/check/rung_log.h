// Diagnoses the trials of each rung, and writes their findings, notes and runs into the scenario's result.
#pragma once

#include "supervisor/check/context.h"
#include "supervisor/diagnose/investigation.h"
#include "supervisor/workers/gpu_setup.h"

namespace dpcheck {

class RungLog {
 public:
  explicit RungLog(const CheckContext& check) : check_(check) {}

  // Investigates the outcome if it disagrees, and adds what it shows to `run`.
  Investigation examine(const Trial& trial, Against against, const Outcome& outcome, RunResult& run);

  // The same for an investigation of `outcome` that has been made already.
  void add(const Investigation& found, const Outcome& outcome, RunResult& run);

  // Runs `rung` without investigating. If a trial disagrees, returns the first such run, and adds no run after it.
  std::optional<TrialRun> without_diagnosis(const std::function<void()>& rung);

  RunResult new_run(std::optional<StrategyKind> strategy, Devices devices, int gpus) const;
  void add_run(const RunResult& run);
  void skip(RunResult run, const std::string& reason);
  void skip_for_one_device(StrategyKind strategy, GpuSetup setup);

  // While the reference needs a repair, new runs count as failed even if they agree with it.
  void set_reference_repaired(bool repaired) { reference_repaired_ = repaired; }

  // On any rung so far, whether new or not.
  int disagreements() const { return disagreements_; }
  int faults() const { return faults_; }

  // If set, it sees each disagreement before the investigation does.
  std::function<void(const Trial&, const Outcome&)> before_diagnosis;

 private:
  void add_findings(const Investigation& found, const Outcome& outcome);
  void add_ending(const Investigation& found, RunResult& run);

  const CheckContext& check_;
  bool diagnoses_ = true;
  std::optional<TrialRun> undiagnosed_;
  bool reference_repaired_ = false;
  int disagreements_ = 0;
  int faults_ = 0;
};

}  // namespace dpcheck
