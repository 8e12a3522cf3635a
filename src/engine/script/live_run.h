// Note [A trial runs the script]
// Under `exec`, a trial is a run of the script, and each of its processes holds one LiveRun. The script's own loop
// drives it: hooks in Python say where a step begins, pass each call of a model through the Session, and end the step
// at the optimiser. The request comes from a file in the run's folder, and the reply and the record go there.
#pragma once

#include <filesystem>

#include "engine/script/rank_board.h"
#include "engine/script/script_observer.h"
#include "engine/script/sharded_model.h"
#include "engine/search/divergence.h"
#include "engine/search/experiments.h"

namespace dpcheck {

// The parameters, buffers and loss at the moment of the optimiser's step.
struct Update {
  NamedTensors parameters;  // the optimiser's
  NamedTensors buffers;
  std::vector<std::string> without_gradient;
  std::optional<double> loss;
  GroupPtr group;  // null without ranks
  Pieces pieces;   // of a sharded model
};

class LiveRun {
 public:
  LiveRun(std::filesystem::path folder, ScriptObserver& observer, bool has_ranks);

  Session& session() { return session_; }
  void attach(std::unique_ptr<Model> model);
  // In the fork of a snapshot.
  void take_over(const LiveRun& set_up) { log_.take_over(set_up.log_); }
  // The ranks of one `board` check their collectives against each other's.
  void join(const std::string& board, int rank, int world, bool has_other_hosts);
  void leave();

  // A trial in float64 computes in it from the first step on, and not in the set-up. Draws are constant only while that
  // is switched on.
  void begin_steps();
  void set_constant_draws(bool on) { constant_draws_ = on; }
  // What the coming calls use.
  void set_tensors(NamedTensors parameters, const NamedTensors& buffers);
  void set_gpus(const std::vector<int>& indices);
  void nudge_weights(const NamedTensors& parameters) const;
  void set_layout(ShardLayout layout) { sharded_.emplace(context_, std::move(layout)); }
  void fill_pieces(const Pieces& own, const std::vector<Pieces>& first_run, at::ScalarType computed_in) const;
  void note_input(const at::Tensor& input, bool of_layer);
  void end_step(const Update& update);
  // A backward pass that is skipped must still pair with the other ranks'.
  void skip_reduction(const GroupPtr& group);
  void skip_step();
  // Experiments see no operator of a round that is skipped.
  void set_skipping(bool on) { computes_ = !on; }

  // Writes the reply. With `stopped`, dpcheck has ended the script, and the other ranks need not wait for this one.
  void finish(std::optional<Failure> failure, bool stopped);

 private:
  std::vector<Interceptor> interceptors();
  void call_roll(OpCall& call);
  void announce(const CollectiveCall& made, const GroupPtr& group, bool of_activations);
  void record_update(const Update& update);
  void close_step();
  int shard() const { return has_ranks_ && trial_.has_ranks() ? placement_.rank : EventLog::replica(); }

  std::filesystem::path folder_;
  ScriptObserver& observer_;
  bool has_ranks_;  // when the script runs on several GPUs
  const Request request_;
  const Trial trial_;
  RankPlacement placement_;
  RunOptions options_;
  EventLog log_;
  Widths widths_;
  Traits traits_;
  RecordWriter writer_;
  TrialContext context_;
  std::unique_ptr<Strategy> strategy_;
  Session session_;
  std::optional<ShardedModel> sharded_;
  std::unique_ptr<Model> model_;
  std::optional<RankBoard> board_;
  NamedTensors parameters_;
  std::atomic<bool> computes_ = true;
  std::atomic<bool> wide_ = false;
  std::atomic<bool> constant_draws_ = false;
  std::mutex mutex_;  // replicas note their inputs from their threads
  StepSummary step_;
  Observation seen_;
  RankBoard::Answer answer_ = RankBoard::Answer::agreed;
  StepSearch search_;
  DivergenceSearch divergence_;
  bool has_samples_ = false;
  std::optional<InterceptorChain> chain_;
};

}  // namespace dpcheck
