// Faults stack. An investigation repairs each in memory and goes on, until the trial agrees or nothing helps.
#pragma once

#include <algorithm>
#include <functional>

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

struct Investigation {
  std::vector<Finding> findings;  // root cause first
  Trial trial;                    // with every repair
  Against against = Against::whole;
  Outcome outcome;  // of that trial
  std::string skip;
  // Where the reference has become the shards in series: the last trial that still agreed with the whole batch.
  std::optional<Trial> strict;

  bool blocked() const { return !outcome.agrees(); }
  bool has_fault() const { return !std::ranges::all_of(findings, &Finding::accepted); }
};

struct InvestigationOptions {
  std::vector<std::string> accept;
  // Whether a finding is new, and so worth shrinking.
  std::function<bool(const Finding&)> wants_shrunk;
};

Investigation investigate(const FailedTrial& first, const InvestigationOptions& options);

// For an investigation that is cut short. It needs no run.
Finding without_cause(const Trial& trial, const Outcome& outcome);

}  // namespace dpcheck
