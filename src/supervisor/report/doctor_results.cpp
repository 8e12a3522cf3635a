#include <fmt/format.h>

#include <algorithm>

#include "supervisor/hardware/machine.h"
#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"

namespace dpcheck {
namespace {

bool same_fault(const Check& one, const Check& other) {
  return one.test.fault == other.test.fault && one.host == other.host &&
         std::minmax(one.test.device, one.test.peer) == std::minmax(other.test.device, other.test.peer);
}

std::string fault_headline(const Check& check) {
  const HardwareTest& test = check.test;
  if (test.fault == HardwareTest::Fault::device) return fmt::format("GPU {} of {} is faulty", test.device, check.host);
  if (test.fault == HardwareTest::Fault::host_memory)
    return fmt::format("data is damaged in the memory of {}", check.host);
  if (test.fault == HardwareTest::Fault::link && test.peer >= 0)
    return fmt::format("data is damaged between GPUs {} and {} of {}", test.device, test.peer, check.host);
  if (test.fault == HardwareTest::Fault::link)
    return fmt::format("data is damaged on its way to or from GPU {} of {}", test.device, check.host);
  return fmt::format("{}{}: {}", test.device >= 0 ? describe_gpus(test) + " of " : "", check.host,
                     first_line(test.detail));
}

Finding finding_of_checks(const std::vector<Check>& checks, Devices devices) {
  const Check& first = checks.front();
  Finding finding{.code = code_of(first.test.fault),
                  .message = fault_headline(first),
                  .subject = first.test.device >= 0 ? describe_gpus(first.test) : first.host,
                  .replica = first.rank};
  finding.trial.devices = devices;
  for (const Check& check : checks) {
    finding.evidence.push_back(check.test.name + ": " + check.test.detail);
    finding.traceback += check.log;
    if (finding.fix.find(check.test.fix) == std::string::npos)
      finding.fix += (finding.fix.empty() ? "" : "; ") + check.test.fix;
  }
  return finding;
}

}  // namespace

std::string describe_gpus(const HardwareTest& test) {
  if (test.device < 0) return "";
  return test.peer < 0 ? fmt::format("GPU {}", test.device) : fmt::format("GPU {} -> {}", test.device, test.peer);
}

std::string to_string(HardwareTest::Status status) {
  using enum HardwareTest::Status;
  return status == ok ? "ok" : status == warning ? "warning" : status == failed ? "failed" : "skipped";
}

std::vector<std::vector<Check>> group_failures(const DoctorReport& report) {
  std::vector<std::vector<Check>> groups;
  for (const Check& check : report.checks) {
    if (check.test.status != HardwareTest::Status::failed) continue;
    const auto group = std::ranges::find_if(groups, [&](const auto& one) { return same_fault(one.front(), check); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(check);
  }
  return groups;
}

void add_doctor_report(const DoctorReport& report, Results& results) {
  ScenarioResult& result = results.scenarios.emplace_back();
  result.file.name = "doctor";
  result.seconds = report.seconds;
  for (const auto& [test, host, rank, log] : report.checks) {
    const std::string where = test.device >= 0 ? describe_gpus(test) + " of " + host : host;
    const std::string line = fmt::format("{}, {}: {}", where, test.name, test.detail);
    if (test.status == HardwareTest::Status::warning) result.warnings.push_back(line);
    if (test.status == HardwareTest::Status::skipped) result.not_checked.push_back(line);
    if (host != report.checks.front().host) continue;
    if (test.facts.contains("torch") && result.torch_version.empty()) result.torch_version = test.facts.at("torch");
    if (test.facts.contains("memory_bytes"))
      results.gpus.push_back({test.facts.at("name"), std::stoll(test.facts.at("memory_bytes"))});
  }
  for (const auto& checks : group_failures(report))
    result.findings.push_back(finding_of_checks(checks, report.devices));
  if (!results.error.empty()) result.doubts.push_back(results.error);
  if (results.interrupted) result.doubts.emplace_back("interrupted");
}

}  // namespace dpcheck
