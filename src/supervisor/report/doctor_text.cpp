#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

std::string check_line(const Probe& probe) {
  using enum Probe::Status;
  const char* word = probe.status == ok        ? "pass"
                     : probe.status == warning ? "warn"
                     : probe.status == failed  ? "FAIL"
                                               : "skip";
  const std::string name = probe.device < 0 ? probe.name : describe_gpus(probe) + " " + probe.name;
  return fmt::format("{} {:<24} {}\n", word, name, printable(first_line(probe.detail)));
}

}  // namespace

std::string format_checkup(const Checkup& checkup, const Results& results) {
  std::vector<std::string> hosts;
  for (const Check& check : checkup.checks) {
    if (std::ranges::count(hosts, check.host) == 0) hosts.push_back(check.host);
  }
  std::string text;
  for (const std::string& host : hosts) {
    if (results.world > 1) text += printable(host) + ":\n";
    for (const Check& check : checkup.checks) text += check.host == host ? check_line(check.probe) : "";
  }
  for (const Finding& finding : results.scenarios.front().findings) text += "\n" + format_finding(finding, false);
  if (checkup.rounds == 0) return text;
  return text + fmt::format("\n{} in {:.1f} s{}\n", counted(checkup.rounds, "round"), checkup.seconds,
                            checkup.devices == Devices::virtual_gpu ? ", on virtual GPUs: no card was examined" : "");
}

std::string format_checkup_summary(const Checkup& checkup) {
  const auto count = [&](Probe::Status status) {
    return std::ranges::count_if(checkup.checks, [&](const Check& check) { return check.probe.status == status; });
  };
  using enum Probe::Status;
  return fmt::format("{} passed, {} failed{}\n", count(ok) + count(warning), count(failed),
                     count(skipped) > 0 ? fmt::format(", {} skipped", count(skipped)) : "");
}

}  // namespace dpcheck
