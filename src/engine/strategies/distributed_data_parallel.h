// DistributedDataParallel: each rank has a whole model and its own rows, and the gradients are averaged.
// With Wrapping::series there is no wrapper, and buffers are broadcast and gradients averaged by hand.
// It serves FSDP too, whose model hands over whole tensors, and which broadcasts no buffers.
#pragma once

#include "engine/parallel/roll_call.h"
#include "engine/strategies/strategy.h"

namespace dpcheck {

class DistributedDataParallel : public Strategy {
 public:
  explicit DistributedDataParallel(const TrialContext& context)
      : Strategy(context), roll_call_(context.group->getStore(), context.placement) {}

  Part part() const override;
  int shard() const override { return context().placement.rank; }
  std::vector<Interceptor> interceptors() override;

  void place(Model& model) override;
  void begin_step(Model& model) override;
  Value call(Model& model, const Value& arguments, const std::function<Value()>& wrapper) override;
  void end_step(Model& model, StepSummary& summary) override;

  void record_step(Model& model, StepSummary& summary) override;
  void note_update(const std::string& name, const at::Tensor& value, StepSummary& summary) override;

  bool has_unmet_collective() const override { return unmet_.has_value(); }
  void finish(Observation& seen) override;

 private:
  bool by_hand() const { return context().trial.wrapping == Wrapping::series; }

  RollCall roll_call_;
  std::optional<CollectiveCall> unmet_;
  uint64_t weights_digest_ = 0;
};

}  // namespace dpcheck
