// Runs a trial and holds it against its reference. References and their noise are computed once and kept.
#pragma once

#include <list>

#include "supervisor/judge/outcome.h"

namespace dpcheck {

enum class Against {
  nothing,  // it only has to run
  whole,    // the whole batch on one device
  series,   // the same shards without the wrapper, where the split is meant to matter
};

class Judge {
 public:
  explicit Judge(TrialRunner& runner) : runner_(runner) {}

  Outcome assess(const Trial& trial, Against against);

  // The run that `trial` is held against.
  Trial reference_for(const Trial& trial, Against against) const;
  // Runs it, unless it has run already.
  TrialRun run_kept(const Trial& trial);

  // What differs between two runs of one trial by more than kernels that sum in any order would explain.
  std::vector<JudgedTensor> between_repeats(const TrialRun& usual, const TrialRun& odd, const Trial& trial);

  // Drops the runs that were kept for other seeds than the scenario's.
  void forget_reseeded();

  TrialRunner& runner() const { return runner_; }
  bool is_script() const { return runner_.description().is_script; }

  // For a rerun that needs GPUs, of any kind. A batch that is too large for the CPU is so for virtual ones too.
  // A script stays on its trial's, since real and virtual GPUs would draw other data.
  Devices gpus_for_study(const Trial& trial) const {
    const bool stays_virtual = is_script() && trial.devices == Devices::virtual_gpu;
    return is_real(reference_devices) && !stays_virtual ? reference_devices : Devices::virtual_gpu;
  }

  Devices reference_devices = Devices::cpu;  // where references run
  Precision reference_precision = Precision::float64;
  bool shares_references = false;  // a run on one device that passed under one strategy serves the others too

 private:
  struct Kept {
    Trial trial;
    TrialRun run;
    std::optional<Trial> only_against;          // the reference that its large tensors were compared with, and not kept
    std::list<std::pair<Trial, Noise>> noises;  // of a reference: by the kind of run that was sampled
  };

  Kept& keep(const Trial& trial, const std::optional<Trial>& reference = std::nullopt);
  void forget_oldest();
  RecordOptions recording_for(const Trial& trial, const std::optional<Trial>& reference);
  TrialRun run_against(const Trial& trial, const std::optional<Trial>& reference);
  std::vector<TensorError> compare(const TrialRun& reference, const TrialRun& run, const Trial& trial);
  Trial noise_trial(const Trial& trial, Against against) const;
  std::vector<JudgedTensor> judge_errors(const std::vector<TensorError>& errors, const Trial& trial, Against against);
  void excuse_kernels(Outcome& outcome, const Trial& trial, Against against);
  void excuse_rounding(Outcome& outcome, const Trial& trial, Against against);

  TrialRunner& runner_;
  std::list<Kept> kept_;  // most recently used first
  bool large_ = false;
};

}  // namespace dpcheck
