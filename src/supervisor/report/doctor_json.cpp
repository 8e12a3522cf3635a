#include <nlohmann/json.hpp>

#include "supervisor/hardware/machine.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/json.h"

namespace dpcheck {
namespace {

using Json = nlohmann::ordered_json;

Json place_of_check(const Check& check) {
  const auto index = [](int value) { return value < 0 ? Json() : Json(value); };
  return {{"host", check.host}, {"device", index(check.test.device)}, {"peer", index(check.test.peer)}};
}

}  // namespace

std::string format_doctor_json(const DoctorReport& report, const Results& results) {
  Json json = Json::parse(format_json(results));
  Json& scenario = json["scenarios"][0];
  scenario["text"] = format_doctor_report(report, results);
  size_t next = 0;
  for (const auto& checks : group_failures(report)) scenario["findings"][next++].update(place_of_check(checks.front()));
  const Json findings = scenario["findings"];

  Json checks = Json::array();
  for (const Check& check : report.checks) {
    const HardwareTest& test = check.test;
    checks.push_back({{"name", test.name},
                      {"status", to_string(test.status)},
                      {"detail", test.detail},
                      {"code", test.fault == HardwareTest::Fault::none ? Json() : Json(code_of(test.fault))},
                      {"facts", test.facts}});
    checks.back().update(place_of_check(check));
  }
  json.update(
      {{"devices", to_string(report.devices)}, {"rounds", report.rounds}, {"checks", checks}, {"findings", findings}});
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace dpcheck
