// An experiment looks at a failing trial, changes one thing, and names a cause if that change helped.
#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/input/codes.h"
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
  bool is_script() const { return judge.is_script(); }
  bool is_sharded_script() const { return is_script() && trial.traits().shards_weights; }
  bool on_replicas() const { return trial.has_replicas(); }
  bool on_ranks() const { return trial.has_ranks(); }

  bool raised(Failure::Kind kind = Failure::Kind::exception) const {
    return outcome.run.failure && outcome.run.failure->kind == kind;
  }
  Failure failure() const { return outcome.run.failure.value_or(Failure()); }
  int step() const { return std::max(outcome.step(), 0); }

  // Whether a script's ranks have one GPU's loss in float64, so that no repair of the forward pass can help.
  bool has_right_forward() const;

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

// Experiments are asked stage by stage. A narrow repair comes before a wide one that would also hide its fault.
enum class Stage {
  seen,           // it needs no rerun
  obscure_error,  // an error that says nothing of its cause
  arguments,      // one operator refuses its arguments
  sharded,        // in place of all that follow, where a sharded script computes something else
  wrapper,        // the wrapper's own machinery
  split,          // how the rows are cut and joined
  elimination,    // what is left when no repair fits
};

// A constant in its diagnosis's file. Defining it is all that is needed.
struct Experiment {
  using Function = std::optional<Diagnosis> (*)(const FailedTrial&);

  // No two have the same `place` in a stage.
  Experiment(Stage stage, int place, Function run);
};

const std::multimap<std::pair<Stage, int>, Experiment::Function>& all_experiments();

// The first diagnosis of any experiment, or else `unexplained`.
Diagnosis diagnose(const FailedTrial& given);

}  // namespace dpcheck
