// A running trial as the model sees it. Every call of its wrapper, and of the module itself, passes through here.
#pragma once

#include <mutex>

#include "engine/intercept/interceptors.h"
#include "engine/strategies/strategy.h"

namespace dpcheck {

// What an experiment, or a large model's trial, asks beyond the trial itself.
struct RunOptions {
  Interceptor watcher;                            // sees every operator before the trial's own interceptors do
  std::function<void(const Value&)> before_call;  // sees the arguments of each call of the wrapper
  bool small_outputs_only = false;
};

class Session {
 public:
  Session(const TrialContext& context, Strategy& strategy, Traits& traits, const RunOptions& options)
      : context_(context), strategy_(strategy), traits_(traits), options_(options) {}

  const Trial& trial() const { return context_.trial; }
  c10::Device device() const { return context_.device(); }
  const std::vector<c10::Device>& devices() const { return context_.devices; }
  const GroupPtr& group() const { return context_.group; }
  bool inside_call() const { return context_.log.inside_call; }

  // A call of the wrapper, made as the strategy says. `wrapper` makes it with the real one.
  Value route(const Value& arguments, const std::function<Value()>& wrapper);
  // A call of the module, or of one replica. Returns the arguments to go on with.
  Value enter(const Value& arguments);
  // What the step got back from the wrapped model.
  void returned(const Value& output);

  // The loss of a scenario that has no step. Undefined if no output has a gradient.
  at::Tensor weigh(const Value& output) const;

  // For what happens outside any operator.
  void note(Event::Kind kind, const std::string& subject, const Location& where);
  void note_random_draw() {
    traits_.draws.count(context_.log.code());
    traits_.draws.choices = true;
  }

  // The rest is for StepRunner. The model comes later than the session, since it is built with it.
  void attach(Model& model) { model_ = &model; }
  void begin_step();
  // Ends the call that is under way.
  void close_call();
  const std::vector<CallSummary>& calls() const { return calls_; }
  int64_t argument_elements() const { return argument_elements_; }
  int64_t output_bytes() const { return output_bytes_; }

 private:
  const TrialContext& context_;
  Strategy& strategy_;
  Traits& traits_;
  const RunOptions& options_;
  Model* model_ = nullptr;

  // Of this step.
  std::vector<CallSummary> calls_;
  int64_t argument_elements_ = 0;
  int64_t output_bytes_ = 0;

  // Of this call. Replicas write them from their threads.
  std::mutex mutex_;
  std::multimap<int, int64_t> rows_seen_;  // by replica
  int64_t whole_size_ = 0;
  int got_whole_ = 0;
};

}  // namespace dpcheck
