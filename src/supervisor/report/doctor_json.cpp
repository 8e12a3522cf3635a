#include <nlohmann/json.hpp>

#include "supervisor/report/doctor.h"
#include "supervisor/report/json.h"

namespace dpcheck {
namespace {

using Json = nlohmann::ordered_json;

Json place_of_check(const Check& check) {
  const auto index = [](int value) { return value < 0 ? Json() : Json(value); };
  return {{"host", check.host}, {"device", index(check.probe.device)}, {"peer", index(check.probe.peer)}};
}

}  // namespace

std::string format_checkup_json(const Checkup& checkup, const Results& results) {
  Json report = Json::parse(format_json(results));
  Json& scenario = report["scenarios"][0];
  scenario["text"] = format_checkup(checkup, results);
  size_t next = 0;
  for (const auto& checks : group_failures(checkup))
    scenario["findings"][next++].update(place_of_check(checks.front()));
  const Json findings = scenario["findings"];

  Json checks = Json::array();
  for (const Check& check : checkup.checks) {
    const Probe& probe = check.probe;
    checks.push_back({{"name", probe.name},
                      {"status", to_string(probe.status)},
                      {"detail", probe.detail},
                      {"code", probe.code.empty() ? Json() : Json(probe.code)},
                      {"facts", probe.facts}});
    checks.back().update(place_of_check(check));
  }
  report.update({{"devices", to_string(checkup.devices)},
                 {"rounds", checkup.rounds},
                 {"checks", checks},
                 {"findings", findings}});
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace dpcheck
