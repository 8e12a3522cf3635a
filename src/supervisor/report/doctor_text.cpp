#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

std::string check_line(const HardwareTest& test) {
  using enum HardwareTest::Status;
  const char* word = test.status == ok        ? "pass"
                     : test.status == warning ? "warn"
                     : test.status == failed  ? "FAIL"
                                              : "skip";
  const std::string name = test.device < 0 ? test.name : describe_gpus(test) + " " + test.name;
  return fmt::format("{} {:<24} {}\n", word, name, printable(first_line(test.detail)));
}

}  // namespace

std::string format_doctor_report(const DoctorReport& report, const Results& results) {
  std::vector<std::string> hosts;
  for (const Check& check : report.checks) {
    if (std::ranges::count(hosts, check.host) == 0) hosts.push_back(check.host);
  }
  std::string text;
  for (const std::string& host : hosts) {
    if (results.world > 1) text += printable(host) + ":\n";
    for (const Check& check : report.checks) text += check.host == host ? check_line(check.test) : "";
  }
  for (const Finding& finding : results.scenarios.front().findings) text += "\n" + format_finding(finding, false);
  if (report.rounds == 0) return text;
  return text + fmt::format("\n{} in {:.1f} s{}\n", counted(report.rounds, "round"), report.seconds,
                            report.devices == Devices::virtual_gpu ? ", on virtual GPUs: no card was examined" : "");
}

std::string format_doctor_summary(const DoctorReport& report) {
  const auto count = [&](HardwareTest::Status status) {
    return std::ranges::count_if(report.checks, [&](const Check& check) { return check.test.status == status; });
  };
  using enum HardwareTest::Status;
  return fmt::format("{} passed, {} failed{}\n", count(ok) + count(warning), count(failed),
                     count(skipped) > 0 ? fmt::format(", {} skipped", count(skipped)) : "");
}

}  // namespace dpcheck
