#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"

namespace dpcheck {
namespace {

bool same_fault(const Check& one, const Check& other) {
  return one.probe.code == other.probe.code && one.host == other.host &&
         std::minmax(one.probe.device, one.probe.peer) == std::minmax(other.probe.device, other.probe.peer);
}

std::string fault_headline(const Check& check) {
  const Probe& probe = check.probe;
  if (probe.code == "faulty-device") return fmt::format("GPU {} of {} is faulty", probe.device, check.host);
  if (probe.code == "faulty-host-memory") return fmt::format("data is damaged in the memory of {}", check.host);
  if (probe.code == "faulty-link" && probe.peer >= 0)
    return fmt::format("data is damaged between GPUs {} and {} of {}", probe.device, probe.peer, check.host);
  if (probe.code == "faulty-link")
    return fmt::format("data is damaged on its way to or from GPU {} of {}", probe.device, check.host);
  return fmt::format("{}{}: {}", probe.device >= 0 ? describe_gpus(probe) + " of " : "", check.host,
                     first_line(probe.detail));
}

Finding finding_of_checks(const std::vector<Check>& checks, Devices devices) {
  const Check& first = checks.front();
  Finding finding{.code = first.probe.code,
                  .message = fault_headline(first),
                  .subject = first.probe.device >= 0 ? describe_gpus(first.probe) : first.host,
                  .replica = first.rank};
  finding.trial.devices = devices;
  for (const Check& check : checks) {
    finding.evidence.push_back(check.probe.name + ": " + check.probe.detail);
    finding.traceback += check.log;
    if (finding.fix.find(check.probe.fix) == std::string::npos)
      finding.fix += (finding.fix.empty() ? "" : "; ") + check.probe.fix;
  }
  return finding;
}

}  // namespace

std::string describe_gpus(const Probe& probe) {
  if (probe.device < 0) return "";
  return probe.peer < 0 ? fmt::format("GPU {}", probe.device) : fmt::format("GPU {} -> {}", probe.device, probe.peer);
}

std::string to_string(Probe::Status status) {
  using enum Probe::Status;
  return status == ok ? "ok" : status == warning ? "warning" : status == failed ? "failed" : "skipped";
}

std::vector<std::vector<Check>> group_failures(const Checkup& checkup) {
  std::vector<std::vector<Check>> groups;
  for (const Check& check : checkup.checks) {
    if (check.probe.status != Probe::Status::failed) continue;
    const auto group = std::ranges::find_if(groups, [&](const auto& one) { return same_fault(one.front(), check); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(check);
  }
  return groups;
}

void add_checkup(const Checkup& checkup, Results& results) {
  ScenarioResult& result = results.scenarios.emplace_back();
  result.file.name = "doctor";
  result.seconds = checkup.seconds;
  for (const auto& [probe, host, rank, log] : checkup.checks) {
    const std::string where = probe.device >= 0 ? describe_gpus(probe) + " of " + host : host;
    const std::string line = fmt::format("{}, {}: {}", where, probe.name, probe.detail);
    if (probe.status == Probe::Status::warning) result.warnings.push_back(line);
    if (probe.status == Probe::Status::skipped) result.not_checked.push_back(line);
    if (host != checkup.checks.front().host) continue;
    if (probe.facts.contains("torch") && result.torch_version.empty()) result.torch_version = probe.facts.at("torch");
    if (probe.facts.contains("memory_bytes"))
      results.gpus.push_back({probe.facts.at("name"), std::stoll(probe.facts.at("memory_bytes"))});
  }
  for (const auto& checks : group_failures(checkup))
    result.findings.push_back(finding_of_checks(checks, checkup.devices));
  if (!results.error.empty()) result.doubts.push_back(results.error);
  if (results.interrupted) result.doubts.emplace_back("interrupted");
}

}  // namespace dpcheck
