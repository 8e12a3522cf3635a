// What a split plan says is wrong with the wrapper's own.
#pragma once

#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

struct SplitFinding {
  Finding finding;
  SplitPlan without;  // the plan, less this finding's part of it
  const SplitWording* wording = nullptr;
  bool shows_first = false;
};

PlanSearch search_for(const FailedTrial& given);

bool is_index(const Cut& cut);

// Inputs, then what happens inside forward, then outputs. What `known` has already is left out.
std::vector<SplitFinding> split_findings(const PlanSearch& search, const SplitPlan& known);

}  // namespace dpcheck
