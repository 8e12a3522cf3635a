#include "supervisor/check/large_batches.h"

#include <fmt/format.h>

#include <utility>

#include "supervisor/check/coverage.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {
namespace {

// Moves the references to a GPU, for as long as it lives.
class GpuReferences {
 public:
  GpuReferences(Judge& judge, Devices gpu)
      : judge_(judge), devices_(std::exchange(judge.reference_devices, gpu)), precision_(judge.reference_precision) {}
  GpuReferences(const GpuReferences&) = delete;
  GpuReferences& operator=(const GpuReferences&) = delete;
  ~GpuReferences() { restore(); }

  void restore() { std::tie(judge_.reference_devices, judge_.reference_precision) = std::pair(devices_, precision_); }

 private:
  Judge& judge_;
  Devices devices_;
  Precision precision_;
};

}  // namespace

// Returns false if one GPU cannot give the reference.
bool LargeBatches::check_against_gpu(const Trial& base, GpuSetup setup) {
  GpuReferences on_gpu(check_.judge, setup.devices);
  Trial alone = base;
  alone.devices = setup.devices;
  const std::optional<Failure> wide = check_.judge.run_kept(check_.judge.reference_for(alone, Against::whole)).failure;
  if (wide) check_.judge.reference_precision = Precision::model;
  const Against against = wide ? Against::nothing : Against::whole;
  const Outcome outcome = check_.judge.assess(alone, against);
  if (outcome.raises() && outcome.run.failure->kind != Failure::Kind::out_of_memory) return false;
  RunResult run = log_.new_run(std::nullopt, setup.devices, 1);
  const bool blocked = log_.examine(alone, against, outcome, run).blocked();
  log_.add_run(run);
  if (blocked) {
    log_.skip_for_one_device(base.strategy, setup);
    return true;
  }
  if (wide) reference_.note_no_float64(*wide);

  const Coverage before = check_.result.coverage;
  const std::optional<TrialRun> failed = log_.without_diagnosis([&] { parallel_.check(base, setup); });
  if (!failed) return true;
  check_.result.coverage = before;

  // A fault is far cheaper to study on a few rows. Indices, right or wrong, need the CPU and virtual GPUs, which
  // survive a bad one.
  Trial few = base;
  few.batches = few_rows(check_, base, setup.gpus, setup.devices);
  if (few.batches.empty() || failed->ranks.empty() || failed->any(&Observation::worker_ruined)) on_gpu.restore();
  if (!few.batches.empty() && parallel_.check(few, setup)) {
    add_once(check_.result.not_checked,
             "further faults at full size, since the first showed on a few rows of one batch");
    return true;
  }
  check_.result.coverage = before;
  const int disagreements_before = log_.disagreements();
  parallel_.check(base, setup);
  // If the difference has gone by itself, any repair would seem to cure it.
  if (log_.disagreements() == disagreements_before)
    add_once(check_.result.doubts, to_string(base.strategy) + " disagreed once, and not when it ran again; try --soak");
  return true;
}

void LargeBatches::check(Trial base, GpuSetup setup, const BatchSample& sample) {
  reference_.limit_steps(base, sample.step_bytes);
  if (!is_real(setup.devices)) {
    if (const std::vector<BatchRecipe> few = few_rows(check_, base, setup.gpus, sample.gpu); !few.empty()) {
      base.batches = few;
      add_once(check_.result.notes, fmt::format("the batches are large, so {} virtual GPUs got {} of them", setup.gpus,
                                                counted(std::ssize(few[0].rows), "row")));
    }
  } else if (check_against_gpu(base, setup)) {
    return add_once(check_.result.not_checked,
                    fmt::format("one GPU against the CPU at full size, which would take minutes: they were compared on "
                                "{}, and the GPU then gave the reference",
                                describe_batch(sample.batches.at(0), check_.description())));
  } else if (!reference_.settle(base) || !one_gpu_.check(base, setup.devices)) {
    return log_.skip_for_one_device(base.strategy, setup);
  }
  parallel_.check(base, setup);
}

}  // namespace dpcheck
