// Builds a trial's model and takes it through its steps.
#pragma once

#include "engine/intercept/remembered_draws.h"
#include "engine/memory/meter.h"
#include "engine/run/batches.h"
#include "engine/run/first_weights.h"
#include "engine/run/session.h"
#include "engine/run/trial_settings.h"

namespace dpcheck {

struct LoadedScenario {
  LoadedScenario(std::unique_ptr<Adapter> loaded, const Load& load)
      : adapter(std::move(loaded)),
        batches(*adapter, load.seed),
        seed(load.seed),
        most_gpus(load.most_gpus),
        gpu_memory(load.gpu_memory) {}

  std::unique_ptr<Adapter> adapter;
  Batches batches;
  int64_t seed;
  int most_gpus;
  int64_t gpu_memory;
  Description description;
  RememberedDraws draws;
  at::ScalarType autocast = at::kFloat;  // as the last run used it
};

class StepRunner {
 public:
  StepRunner(LoadedScenario& scenario, Trial trial, RankPlacement placement, RunOptions options = {});

  // These throw UserError. Without a `part`, the strategy deals the rows.
  void start();
  StepSummary step(int index, std::optional<Part> part = std::nullopt);

  // The calls and rows of a step that has raised.
  StepSummary unfinished_step();
  // Adds what the whole trial has shown to `seen`, which has its steps and its failure.
  void finish(Observation& seen);

  const TrialContext& context() const { return context_; }
  const Strategy& strategy() const { return *strategy_; }
  Model& model() { return *model_; }

 private:
  std::unique_ptr<Strategy> join_strategy();
  std::vector<Interceptor> interceptors();
  void begin_step(int index);
  void record_step(const at::Tensor& loss, StepSummary& summary);

  LoadedScenario& scenario_;
  const Trial trial_;
  const RankPlacement placement_;
  const RunOptions options_;
  TrialSettings settings_;
  EventLog log_;
  Widths widths_;
  Traits traits_;
  RecordWriter writer_;
  NamedTensors parameters_;  // as this step found them
  int64_t weights_ = 0;
  int64_t rows_ = 0;  // of this step
  TrialContext context_;
  MemoryMeter meter_;
  std::unique_ptr<Strategy> strategy_;
  Session session_;
  std::optional<InterceptorChain> chain_;
  std::unique_ptr<Model> model_;
  FirstWeights first_weights_;
  std::function<void()> restore_first_state_;
};

// The whole of a trial. Its tensors go into `record`. `reference` may be empty.
Observation run_trial(LoadedScenario& scenario, const Run& run, const NamedTensors& reference, Descriptor& record);

}  // namespace dpcheck
