// Checks scenarios, side by side where that is safe, and hands over their results in the order given.
#pragma once

#include "supervisor/check/context.h"

namespace dpcheck {

struct Listener {
  std::function<void(const ScenarioFile&, const std::string& doing)> progress;
  std::function<void(ScenarioResult&)> finished;  // called in order, and may add to the result
};

struct Suite {
  std::vector<ScenarioFile> scenarios;
  Options options;
  bool stop_at_failure = false;
  int jobs = 0;  // 0: as many as there are cores
  std::function<ScenarioResult(Cluster&, const Progress&, Results&)>
      script;  // if set, it is checked in place of scenarios
};

void check_suite(const Suite& suite, Cluster& cluster, const Listener& listener, Results& results);

}  // namespace dpcheck
