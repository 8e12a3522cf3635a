#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/input/options.h"
#include "supervisor/judge/judge.h"

namespace dpcheck {

using Progress = std::function<void(const std::string& doing)>;

inline constexpr const char* kInterruptedEarly = "the rest, since it was interrupted";

// What every rung of one scenario's check works with.
struct CheckContext {
  TrialRunner& runner;
  Judge& judge;
  const Options& options;
  const Declarations& declared;
  ScenarioResult& result;
  Progress progress;

  const Description& description() const { return runner.description(); }
  // The scenario's batches, or a bundle's.
  std::vector<BatchRecipe> given_batches() const;
};

}  // namespace dpcheck
