// The text report that is printed to the terminal.
#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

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
std::string format_scenario(const ScenarioResult& result, bool colour);

// `N passed, N failed`
std::vector<std::string> describe_files(const FileChanges& files);
std::string format_summary(const Results& results);

// Prints each scenario as it ends, and on a terminal keeps one line of progress below.
class Terminal {
 public:
  Terminal();

  void show_progress(const std::string& name, const std::string& doing);
  void print(const ScenarioResult& result);
  void finish(const Results& results);

 private:
  void clear_progress();

  bool colour_;
  bool interactive_;
  bool progress_shown_ = false;
};

}  // namespace dpcheck
