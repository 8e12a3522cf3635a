// The text report that is printed to the terminal.
#pragma once

#include <string>

#include "supervisor/diagnose/result.h"
#include "supervisor/report/progress.h"

namespace dpcheck {

// "dp on 2 (virtual, rows 4+4)"
std::string describe_run(const RunResult& run);
std::string describe_coverage(const Coverage& covered);
std::string describe_verdict(const ScenarioResult& result);
// The outcome of the search for further faults: that none was found, or why it stopped early.
std::string describe_remainder(const ScenarioResult& result);

// As the command in use takes it.
std::string describe_acceptance(const Finding& finding);
std::vector<std::string> describe_not_reached(const ScenarioResult& result);

std::string format_finding(const Finding& finding, bool colour);
std::string format_scenario(const ScenarioResult& result, bool colour, bool verbose = true);

std::vector<std::string> describe_files(const FileChanges& files);
// But for the one that the error names.
std::vector<std::string> describe_refusals(const Results& results);
// `N passed, N failed`. What could not be checked counts as skipped.
std::string format_summary(const Results& results);

// Prints each scenario as it ends, and the progress between them.
class Terminal {
 public:
  explicit Terminal(std::function<int()> count_runs = {});

  // A script's output may end in the middle of a line, as a progress bar does.
  static void follow_script();
  // One line, as soon as it is established.
  void announce(const Finding& finding);
  void print(const ScenarioResult& result);
  void finish(const Results& results);

  ProgressLine progress;
  bool verbose = false;

 private:
  bool colour_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace dpcheck
