// An experiment looks at a failing trial, changes one thing, and names a cause if that change helped.
// To add one, write a file in experiments/, declare it here, and give it its place in order.cpp.
#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/judge/judge.h"

namespace dpcheck {

// A trial that does not agree with its reference.
struct FailedTrial {
  Judge& judge;
  Trial trial;
  Against against = Against::whole;
  Outcome outcome;
  mutable std::optional<PlanSearch> search;  // several experiments want it

  TrialRunner& runner() const { return judge.runner(); }
  bool on_replicas() const { return trial.wrapping == Wrapping::wrapper && trial.strategy == StrategyKind::dp; }
  bool on_ranks() const { return trial.has_ranks(); }

  bool raised(Failure::Kind kind = Failure::Kind::exception) const {
    return outcome.run.failure && outcome.run.failure->kind == kind;
  }
  Failure failure() const { return outcome.run.failure.value_or(Failure()); }
  int step() const { return std::max(outcome.step(), 0); }

  Outcome assess(const Trial& changed) const { return judge.assess(changed, against); }
  bool helps(const Trial& changed) const { return assess(changed).moved_on_from(outcome); }

  // A run with provenance, up to the step that fails.
  TrialRun watch(Trial watched) const;

  // The batches up to the one that fails, whole, on one GPU: a virtual one, unless they are too large.
  Trial on_one_gpu() const;

  // Where the failure showed, or else where the wrapper was called.
  Location place() const;
};

struct Diagnosis {
  std::vector<Finding> findings;
  std::optional<Trial> repaired;  // without one, the investigation ends here
  bool against_series = false;    // the split is what differs, so the shards in series are the reference from now on
  bool proven = false;            // the experiment's own rerun agreed, whatever else turns up
  bool tentative = false;         // no rerun had the cause removed
  std::string skip;               // the strategy cannot be checked, for this reason
};

using Experiment = std::optional<Diagnosis> (*)(const FailedTrial&);

// The first diagnosis of any experiment. The last one always gives one.
Diagnosis diagnose(const FailedTrial& given);

namespace experiments {
std::optional<Diagnosis> lost_worker(const FailedTrial& given);
std::optional<Diagnosis> out_of_memory(const FailedTrial& given);
std::optional<Diagnosis> disguised_shortage(const FailedTrial& given);
std::optional<Diagnosis> examine_real_machine(const FailedTrial& given);
std::optional<Diagnosis> examine_virtual_machine(const FailedTrial& given);
std::optional<Diagnosis> duplicate_data(const FailedTrial& given);
std::optional<Diagnosis> move_strays(const FailedTrial& given);
std::optional<Diagnosis> move_lengths(const FailedTrial& given);
std::optional<Diagnosis> cast_dtypes(const FailedTrial& given);
std::optional<Diagnosis> suit_cudnn(const FailedTrial& given);
std::optional<Diagnosis> fails_on_cpu(const FailedTrial& given);
std::optional<Diagnosis> bypassed_wrapper(const FailedTrial& given);
std::optional<Diagnosis> replica_parameters(const FailedTrial& given);
std::optional<Diagnosis> keep_buffers(const FailedTrial& given);
std::optional<Diagnosis> find_unused(const FailedTrial& given);
std::optional<Diagnosis> unmet_collective(const FailedTrial& given);
std::optional<Diagnosis> average_by_hand(const FailedTrial& given);
std::optional<Diagnosis> broken_cut(const FailedTrial& given);
std::optional<Diagnosis> search_split(const FailedTrial& given);
std::optional<Diagnosis> nothing_to_cut(const FailedTrial& given);
std::optional<Diagnosis> freeze_norms(const FailedTrial& given);
std::optional<Diagnosis> lost_state(const FailedTrial& given);
std::optional<Diagnosis> differentiate_collectives(const FailedTrial& given);
std::optional<Diagnosis> weigh_losses(const FailedTrial& given);
std::optional<Diagnosis> small_shard(const FailedTrial& given);
std::optional<Diagnosis> first_divergence(const FailedTrial& given);
std::optional<Diagnosis> blind_collective(const FailedTrial& given);
std::optional<Diagnosis> unexplained(const FailedTrial& given);
}  // namespace experiments

}  // namespace dpcheck
