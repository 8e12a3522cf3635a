// Holds what the ladder found in a script's calls against what became of the script itself.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/input/capture.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

class ScriptReview {
 public:
  ScriptReview(Capture capture, std::vector<CapturedModel> checked, ScriptEnding ending)
      : capture_(std::move(capture)), checked_(std::move(checked)), ending_(ending) {}

  // Takes the models' results in their order.
  void amend(ScenarioResult& result);

 private:
  void explain_ending(ScenarioResult& result, const Trial& trial) const;

  Capture capture_;
  std::vector<CapturedModel> checked_;
  ScriptEnding ending_;
  bool any_finding_ = false;
};

}  // namespace dpcheck
