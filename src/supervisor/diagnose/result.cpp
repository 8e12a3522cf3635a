#include "supervisor/diagnose/result.h"

#include <algorithm>

namespace dpcheck {

Verdict ScenarioResult::verdict() const {
  if (!std::ranges::all_of(findings, &Finding::accepted)) return Verdict::inconsistent;
  return unreadable || !doubts.empty() ? Verdict::inconclusive : Verdict::consistent;
}

std::vector<std::string> ScenarioResult::missing_expected() const {
  std::vector<std::string> missing = expect;
  std::erase_if(missing,
                [&](const std::string& code) { return std::ranges::count(findings, code, &Finding::code) > 0; });
  return missing;
}

bool ScenarioResult::is_unexpected(const Finding& finding) const {
  return !finding.accepted && std::ranges::count(expect, finding.code) == 0;
}

int ScenarioResult::status() const {
  if (unreadable) return 2;
  const bool unexpected = std::ranges::any_of(findings, [&](const Finding& finding) { return is_unexpected(finding); });
  if (unexpected || !missing_expected().empty()) return 1;
  return doubts.empty() ? 0 : 3;
}

int Results::exit_status() const {
  if (interrupted) return 130;
  for (const int status : {2, 1, 3}) {
    if (error_status == status || std::ranges::count(scenarios, status, &ScenarioResult::status) > 0) return status;
  }
  return scenarios.empty() ? 3 : 0;
}

std::string strategy_name(const RunResult& run) { return run.strategy ? to_string(*run.strategy) : "single"; }

std::string to_string(Verdict verdict) {
  return verdict == Verdict::consistent     ? "consistent"
         : verdict == Verdict::inconsistent ? "inconsistent"
                                            : "inconclusive";
}

std::string to_string(RunResult::Status status) {
  return status == RunResult::Status::ok ? "ok" : status == RunResult::Status::failed ? "failed" : "skipped";
}

}  // namespace dpcheck
