// First divergence. Where rows do not interact, every value that an operator gives a shard is also among the values
// that it gives the whole batch. That holds in any layout, so nothing needs to know where the rows are.
#pragma once

#include "engine/intercept/event_log.h"
#include "engine/tensors/record.h"

namespace dpcheck {

class DivergenceSearch {
 public:
  // Both watch the forward operators of one step: first of the shards, and then of the whole batch.
  void sample(OpCall& call, const EventLog& log, int step);
  void look_for_samples(OpCall& call, const EventLog& log, int step);
  Divergence result() const;

  // A script computes more than its step, and other things on one GPU. So there only operators count that both runs
  // make, and whose results have a gradient.
  bool in_script = false;

  // For a second run that is another process.
  NamedTensors save() const;
  void load(const NamedTensors& saved);

 private:
  struct Sample {
    std::string operation;
    LazyLocation site;
    bool inside_call = false;
    at::Tensor unseen;
  };

  void add(Sample sample);

  std::vector<Sample> samples_;
  std::multimap<std::string, size_t> by_operation_;
  std::set<std::string> made_by_whole_;
};

}  // namespace dpcheck
