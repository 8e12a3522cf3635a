// A script's sharded model, in whichever way it is cut: see Note [Shard layouts].
#pragma once

#include "engine/strategies/shard_layout.h"
#include "engine/strategies/strategy.h"

namespace dpcheck {

class ShardedModel {
 public:
  // `found` is for all ranks. In the run on one rank, this process holds all of it.
  ShardedModel(const TrialContext& context, ShardLayout found);

  // Gives `own` its part of the weights that the ranks had in the first run.
  void fill(const Pieces& own, const std::vector<Pieces>& first_run, at::ScalarType computed_in) const;

  // Records whole gradients on rank 0, and notes in `summary` which copies differ. All ranks must call it.
  void record_gradients(const Pieces& own, const GroupPtr& world, StepSummary& summary) const;

 private:
  const std::vector<PiecePlace>& own_places() const { return dealt_.ranks.at(context_.placement.rank); }

  const TrialContext& context_;
  ShardLayout found_;
  ShardLayout dealt_;  // in this trial
};

}  // namespace dpcheck
