// nn.DataParallel: one process, whose wrapper cuts each call and runs a replica on each GPU.
#pragma once

#include "engine/strategies/strategy.h"

namespace dpcheck {

class DataParallel final : public Strategy {
 public:
  using Strategy::Strategy;

  Value call(Model& model, const Value& arguments, const std::function<Value()>& wrapper) override;

 private:
  Value call_in_parts(Model& model, const Value& arguments);
};

// The shards on the module itself, one after another. As under DataParallel, only the first one's state lasts.
std::vector<Value> forward_in_series(Model& model, const std::vector<Value>& shards);

}  // namespace dpcheck
