// The ladder: the same weights and batches on rungs that differ in one thing each, from the CPU to N GPUs.
#pragma once

#include "supervisor/diagnose/investigation.h"
#include "supervisor/diagnose/result.h"
#include "supervisor/hardware/soak.h"
#include "supervisor/workers/gpu_setup.h"

namespace dpcheck {

using Progress = std::function<void(const std::string& doing)>;

class Ladder {
 public:
  Ladder(TrialRunner& runner, const Options& options, const Declarations& declared, ScenarioResult& result,
         Progress progress);

  void climb(StrategyKind strategy, const std::vector<GpuSetup>& setups);

  // For the soak: what has passed on several GPUs, and the diagnosis of a failure that shows in it later.
  const std::vector<PassedTrial>& passed_trials() const { return passed_trials_; }
  void look_again(const FailedTrial& failed);
  Judge& judge() { return judge_; }
  std::function<void(const Trial&, const Outcome&)> before_diagnosis;

 private:
  // Part of a batch that is too large for the CPU. See Note [Large batches].
  struct BatchSample {
    std::vector<BatchRecipe> batches;
    Devices gpu = Devices::shared;  // that gives the reference for the whole
    int64_t step_bytes = 0;         // about what a step of the whole records
  };

  std::optional<BatchSample> find_sample(Trial base, const std::vector<GpuSetup>& setups);
  void check_large(Trial base, GpuSetup setup, const BatchSample& sample);
  bool check_against_gpu(const Trial& base, GpuSetup setup);
  std::vector<BatchRecipe> few_rows(Trial trial, int gpus, Devices gpu);

  bool check_fit(const Trial& base, const std::vector<GpuSetup>& setups);
  void check_growth(const Trial& sound, RunResult& run);
  bool settle_reference(Trial& base);
  Outcome run_at_home(Trial& base);
  void limit_steps(Trial& base, int64_t step_bytes);
  void note_no_float64(const Failure& failure);
  std::optional<ModelRepairs> check_one_gpu(const Trial& base, Devices devices);
  bool check_spread(const Trial& base, GpuSetup setup);
  std::optional<Investigation> check_rung(Trial trial, Against against, RunResult& run);
  std::string check_shares(Trial trial, RunResult& run);
  void try_hard_splits(const Investigation& sound, RunResult& run);

  std::vector<BatchRecipe> given_batches() const;
  std::string fit_to_ranks(Trial& trial);
  Investigation look_into(const Trial& trial, Against against, const Outcome& outcome, RunResult& run);
  RunResult new_run(const std::string& strategy, Devices devices, int gpus) const;
  void skip(RunResult run, const std::string& reason);
  void skip_for_one_device(StrategyKind strategy, GpuSetup setup);
  void report(const RunResult& run);

  TrialRunner& runner_;
  Judge judge_;
  const Options& options_;
  const Declarations& declared_;
  ScenarioResult& result_;
  Progress progress_;
  std::vector<PassedTrial> passed_trials_;
  int64_t affordable_steps_ = 0;  // in one trial
  std::optional<BatchSample> sample_;
  bool diagnoses_ = true;
  std::optional<TrialRun> undiagnosed_;  // the first that has disagreed while it does not
  int disagreements_ = 0;
  int faults_met_ = 0;  // on any rung, whether new or not
  bool reference_repaired_ = false;
  bool growth_checked_ = false;
};

}  // namespace dpcheck
