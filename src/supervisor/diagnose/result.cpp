#include "supervisor/diagnose/result.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace dpcheck {

bool ScenarioResult::has(const Finding& finding) const {
  return std::ranges::any_of(findings, [&](const Finding& old) { return old.is_same_fault(finding); });
}

int ScenarioResult::add(const Finding& finding) {
  const auto place =
      std::ranges::find_if(findings, [&](const Finding& old) { return old.is_same_fault(finding); }) - findings.begin();
  if (place < std::ssize(findings)) return static_cast<int>(place);
  findings.push_back(finding);
  if (announce) announce(finding);
  return static_cast<int>(place);
}

Verdict ScenarioResult::verdict() const {
  if (!std::ranges::all_of(findings, &Finding::accepted)) return Verdict::inconsistent;
  return unreadable || !doubts.empty() ? Verdict::inconclusive : Verdict::consistent;
}

std::vector<std::string> ScenarioResult::left_unchecked() const {
  std::vector<std::string> texts = checks.texts(Claim::Status::skipped);
  texts.insert(texts.end(), not_checked.begin(), not_checked.end());
  std::erase_if(texts, [&](const std::string& text) { return std::ranges::count(doubts, text) > 0; });
  return texts;
}

void ScenarioResult::require_updates() {
  const Claim& updates = checks[CheckId::updates];
  const bool is_compared = updates.status == Claim::Status::held || updates.status == Claim::Status::failed;
  if (!is_compared && status() == 0) doubts.push_back(updates.text);
}

std::vector<std::string> ScenarioResult::missing_expected() const {
  std::vector<std::string> missing = expect;
  std::erase_if(missing,
                [&](const std::string& code) { return std::ranges::count(findings, code, &Finding::code) > 0; });
  return missing;
}

bool ScenarioResult::is_unexpected(const Finding& finding) const {
  return !finding.accepted && (fail_on_warnings || !finding.warning) && std::ranges::count(expect, finding.code) == 0;
}

void ScenarioResult::order_findings() {
  std::vector<bool> late;
  late.reserve(findings.size());
  for (const Finding& finding : findings)
    late.push_back(finding.warning || (finding.behind && *finding.behind < std::ssize(late) && late[*finding.behind]));
  std::vector<int> order(findings.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int index) { return !late[index]; });
  batches.resize(findings.size());
  const auto old_findings = std::exchange(findings, {});
  const auto old_batches = std::exchange(batches, {});
  for (const int index : order) {
    std::optional<int>& behind = findings.emplace_back(old_findings[index]).behind;
    if (behind) behind = std::ranges::find(order, *behind) - order.begin();
    batches.push_back(old_batches[index]);
  }
}

int ScenarioResult::status() const {
  if (unreadable) return 2;
  const bool unexpected = std::ranges::any_of(findings, [&](const Finding& finding) { return is_unexpected(finding); });
  if (unexpected || !missing_expected().empty()) return 1;
  const bool is_blocked = !fail_on_warnings && expect.empty() && !blocked.empty();
  return doubts.empty() && !is_blocked ? 0 : 3;
}

int Results::exit_status() const {
  if (interrupted) return 130;
  for (const int status : {2, 1, 3}) {
    if (error_status == status || std::ranges::count(scenarios, status, &ScenarioResult::status) > 0) return status;
  }
  return scenarios.empty() ? 3 : 0;
}

std::string strategy_name(const RunResult& run) { return run.strategy ? to_string(*run.strategy) : "single"; }

std::string severity_of(const Finding& finding) { return finding.warning ? "warning" : "error"; }

std::string to_string(Verdict verdict) {
  return verdict == Verdict::consistent     ? "consistent"
         : verdict == Verdict::inconsistent ? "inconsistent"
                                            : "inconclusive";
}

std::string to_string(RunResult::Status status) {
  return status == RunResult::Status::ok ? "ok" : status == RunResult::Status::failed ? "failed" : "skipped";
}

}  // namespace dpcheck
