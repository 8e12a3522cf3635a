// Builds a trial's model and takes it through its steps.
#pragma once

#include "engine/intercept/remembered_draws.h"
#include "engine/memory/meter.h"
#include "engine/run/batches.h"
#include "engine/run/first_weights.h"
#include "engine/run/trial_settings.h"

namespace dpcheck {

// A loaded scenario.
struct LoadedScenario {
  LoadedScenario(std::unique_ptr<Subject> loaded, const Load& load)
      : subject(std::move(loaded)),
        batches(*subject, load.seed),
        seed(load.seed),
        most_gpus(load.most_gpus),
        gpu_memory(load.gpu_memory) {}

  std::unique_ptr<Subject> subject;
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
  // `watcher` sees every operator before the session's own interceptors do.
  StepRunner(LoadedScenario& scenario, const Trial& trial, const RankPlacement& placement,
             Interceptor watcher = nullptr);

  // These throw UserError.
  void start();
  void step(int index, Part part);

  Session& session() { return session_; }
  Model& model() { return *model_; }
  uint64_t weights_digest() const { return weights_digest_; }
  bool lost_weights() const { return first_weights_.lost(); }

 private:
  void observe(int index, const at::Tensor& loss);
  void finish_ranks(int index);

  LoadedScenario& scenario_;
  TrialSettings settings_;
  Session session_;
  MemoryMeter meter_;
  Interceptor watcher_;
  std::optional<InterceptorChain> chain_;
  std::unique_ptr<Model> model_;
  FirstWeights first_weights_;
  std::function<void()> restore_first_state_;
  uint64_t weights_digest_ = 0;
};

// The whole of a trial. Its tensors go into `record`. `reference` may be empty.
Observation run_trial(LoadedScenario& scenario, const Run& run, const NamedTensors& reference, Descriptor& record);

}  // namespace dpcheck
