#include "supervisor/report/watch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "supervisor/report/json.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {

std::string format_watch(const WatchResult& result) {
  const ScenarioResult& job = result.results.scenarios.front();
  std::string text;
  for (const Finding& finding : job.findings) text += "\n" + format_finding(finding, false) + "\n";
  const auto add = [&](const std::string& line) { text += printable("dpcheck: " + line) + "\n"; };
  if (!job.checked().empty()) add(fmt::format("watched {}", fmt::join(job.checked(), "; ")));
  for (const std::string& line : job.doubts) add(line);
  for (const std::string& line : job.not_checked) add("not checked: " + line);
  return text;
}

std::string format_watch_json(const WatchResult& result) {
  nlohmann::ordered_json json = nlohmann::ordered_json::parse(format_json(result.results));
  json["exit_status"] = result.exit_status();
  json["job_status"] = result.job_status;
  json["blame"] =
      result.blame == Culprit::none ? nlohmann::ordered_json() : nlohmann::ordered_json(to_string(result.blame));
  json["scenarios"][0]["text"] = format_watch(result);
  return json.dump(2) + "\n";
}

void save_findings(const WatchResult& result) {
  for (const Finding& finding : result.results.scenarios.front().findings) {
    if (!finding.bundle.empty()) std::ofstream(finding.bundle + "/finding.txt") << format_finding(finding, false);
  }
}

}  // namespace dpcheck
