#include "supervisor/report/json.h"

#include <nlohmann/json.hpp>

#include "support.h"

namespace dpcheck {
namespace {

nlohmann::json report_of(const ScenarioResult& result) {
  return nlohmann::json::parse(format_json({.scenarios = {result}}));
}

void expect_fields(const nlohmann::json& got, const char* wanted) {
  const auto fields = nlohmann::json::parse(wanted);
  for (const auto& field : fields.items()) EXPECT_EQ(got.at(field.key()).dump(), field.value().dump()) << field.key();
}

TEST(JsonReport, KeepsThePublishedNames) {
  const Finding finding{.code = "shard-padded-length",
                        .message = "narrow",
                        .where = {"tagger.py", 31},
                        .subject = "output[0]",
                        .evidence = {"7, not 9"},
                        .fix = "pad",
                        .related = {{{"tagger.py", 38}, "joined"}},
                        .modules = {"encoder"},
                        .replica = 0,
                        .trial = {StrategyKind::dp, Wrapping::wrapper, Devices::virtual_gpu, 2},
                        .behind = 0,
                        .confirmed = true,
                        .bundle = "out/tagger"};
  const auto report = report_of({.file = {"tagger", "tagger.py"},
                                 .runs = {{StrategyKind::ddp, Devices::real, 2, RunResult::Status::failed, "nccl"}},
                                 .findings = {finding},
                                 .torch_version = "2.11.0"});
  const auto& scenario = report.at("scenarios").at(0);
  expect_fields(report, R"({"format": 1, "exit_status": 1})");
  expect_fields(report.at("environment"), R"({"torch": "2.11.0", "gpus": []})");
  expect_fields(scenario, R"({"name": "tagger", "path": "tagger.py", "verdict": "inconsistent"})");
  expect_fields(scenario.at("runs").at(0),
                R"({"strategy": "ddp", "devices": "real", "gpus": 2, "transport": "nccl", "status": "failed"})");
  expect_fields(scenario.at("findings").at(0), R"({
    "code": "shard-padded-length", "message": "narrow", "strategy": "dp", "gpus": 2, "batch": 0, "replica": 0,
    "subject": "output[0]", "module": "encoder", "file": "tagger.py", "line": 31, "behind": 0,
    "related": [{"file": "tagger.py", "line": 38, "note": "joined"}], "evidence": ["7, not 9"], "fix": "pad",
    "confirmed": true, "accepted": false, "bundle": "out/tagger"})");
}

TEST(JsonReport, WhatIsUnknownIsNull) {
  expect_fields(report_of({.findings = {{.code = "crash"}}}).at("scenarios").at(0).at("findings").at(0), R"({
    "strategy": "single", "replica": null, "subject": null, "module": null, "file": null, "line": null,
    "behind": null, "derived": null, "bundle": null})");
}

TEST(JsonReport, StaysValidWhateverTheText) {
  const auto report = report_of({.file = {"\"a\"\n\x1b\xff"}});
  EXPECT_EQ(report.at("scenarios").at(0).at("name").get<std::string>(), "\"a\"\n\x1b\uFFFD");
}

}  // namespace
}  // namespace dpcheck
