// A strategy is one way to spread a step over GPUs: how it places the model, deals the rows, and turns what replicas
// or ranks hold into whole tensors. This base class runs the step on one device.
#pragma once

#include <memory>

#include "engine/intercept/widths.h"
#include "engine/parallel/process_group.h"
#include "engine/strategies/model.h"
#include "engine/tensors/record_writer.h"

namespace dpcheck {

// Which of `count` equal parts of a batch.
struct Part {
  int index = 0;
  int count = 1;
  bool default_cut = false;  // even if the scenario has its own `shard`
};

// The parts of a running trial that a strategy works with. All outlive it.
struct TrialContext {
  const Trial& trial;
  const RankPlacement& placement;
  std::vector<c10::Device> devices;  // of this process: one for each replica, and none on the CPU
  GroupPtr group;                    // null where the trial has none
  EventLog& log;
  Widths& widths;
  RecordWriter& writer;

  c10::Device device() const { return devices.empty() ? c10::Device(c10::kCPU) : devices.front(); }
};

class Strategy {
 public:
  explicit Strategy(const TrialContext& context) : context_(context) {}
  virtual ~Strategy() = default;

  // The rows of each batch that this process takes.
  virtual Part part() const { return {}; }
  // The replica or rank that this thread runs, or -1.
  virtual int shard() const { return EventLog::replica(); }
  virtual std::vector<Interceptor> interceptors() { return {}; }

  // Wraps a model that lies on the first device.
  virtual void place(Model& model);

  virtual void begin_step(Model& /*model*/) {}
  // One call of the wrapped model. `wrapper` would make it with the real wrapper.
  virtual Value call(Model& model, const Value& arguments, const std::function<Value()>& wrapper);
  // Throws UserError.
  virtual void end_step(Model& /*model*/, StepSummary& /*summary*/) {}

  // Writes the whole model's gradients and buffers into the record.
  virtual void record_step(Model& model, StepSummary& summary);
  // The step has changed this parameter, which is about to be put back.
  virtual void note_update(const std::string& /*name*/, const at::Tensor& /*value*/, StepSummary& /*summary*/) {}

  // Whether the ranks have failed to meet, which raises errors outside the user's code too.
  virtual bool has_unmet_collective() const { return false; }
  // Adds what the strategy knows to the end of a trial, and to its failure if there is one.
  virtual void finish(Observation& /*seen*/) {}

 protected:
  const TrialContext& context() const { return context_; }

 private:
  const TrialContext& context_;
};

std::unique_ptr<Strategy> make_strategy(const TrialContext& context);

// The module on the whole call, without its wrapper.
Value forward_whole(Model& model, const Value& arguments, c10::Device device);

}  // namespace dpcheck
