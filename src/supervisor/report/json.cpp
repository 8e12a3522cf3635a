#include "supervisor/report/json.h"

#include <nlohmann/json.hpp>

#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportFormat = 1;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(int number, int least) { return number < least ? Json() : Json(number); }

Json run_json(const RunResult& run) {
  Json tensors = Json::array();
  for (const auto& [name, excess, mismatch] : run.tensors)
    tensors.push_back({{"name", name},
                       {"error_over_bound", mismatch.empty() ? Json(excess) : Json()},
                       {"mismatch", or_null(mismatch)}});
  return {{"strategy", strategy_name(run)},
          {"devices", to_string(run.devices)},
          {"gpus", run.gpus},
          {"transport", or_null(run.transport)},
          {"status", to_string(run.status)},
          {"reason", or_null(run.reason)},
          {"cudnn", run.cudnn},
          {"shard_rows", run.shard_rows},
          {"peak_bytes", run.peak_bytes},
          {"worst_tensor", or_null(run.worst_tensor)},
          {"worst_error_over_bound", run.worst_excess},
          {"tensors", tensors}};
}

Json finding_json(const Finding& finding) {
  Json related = Json::array();
  for (const auto& [where, note] : finding.related)
    related.push_back({{"file", short_path(where.file)}, {"line", where.line}, {"note", note}});
  const Trial& trial = finding.trial;
  return {{"code", finding.code},
          {"severity", severity_of(finding)},
          {"message", finding.message},
          {"strategy", trial.wrapping == Wrapping::whole ? "single" : to_string(trial.strategy)},
          {"devices", to_string(trial.devices)},
          {"gpus", trial.devices == Devices::cpu ? 0 : trial.gpus},
          {"batch", finding.batch},
          {"derived", or_null(finding.derived)},
          {"replica", or_null(finding.replica, 0)},
          {"subject", or_null(finding.subject)},
          {"module", or_null(finding.modules.empty() ? "" : finding.modules.front())},
          {"file", or_null(short_path(finding.where.file))},
          {"line", or_null(finding.where.line, 1)},
          {"function", or_null(finding.where.function)},
          {"related", related},
          {"behind", or_null(finding.behind.value_or(-1), 0)},
          {"evidence", finding.evidence},
          {"traceback", or_null(finding.traceback)},
          {"fix", finding.fix},
          {"patch", or_null(finding.patch.diff)},
          {"confirmed", finding.confirmed},
          {"accepted", finding.accepted},
          {"accept", or_null(finding.accept_line)},
          {"shrunk_to", or_null(finding.shrunk_to)},
          {"bundle", or_null(finding.bundle)}};
}

Json scenario_json(const ScenarioResult& result) {
  const Coverage& covered = result.coverage;
  Json json{{"name", result.file.name},
            {"path", result.file.path},
            {"verdict", to_string(result.verdict())},
            {"passed", result.status() == 0},
            {"runs", Json::array()},
            {"findings", Json::array()},
            {"expect", result.expect},
            {"coverage",
             {{"batches", covered.batches},
              {"batches_scanned", covered.batches_scanned},
              {"hard_splits", covered.hard_splits},
              {"outputs", covered.outputs},
              {"gradients", covered.gradients},
              {"buffers", covered.buffers},
              {"padded_widths_differed", covered.widths_differed},
              {"smallest_error", covered.smallest_error},
              {"zero_gradients", covered.zero_gradients}}},
            {"notes", result.notes},
            {"warnings", result.warnings},
            {"errors", result.doubts},
            {"checks", Json::array()},
            {"checked", result.checked()},
            {"not_checked", result.left_unchecked()},
            {"not_reached", Json::array()},
            {"files_written", Json::array()},
            {"blocked", or_null(result.blocked)},
            {"seconds", result.seconds},
            {"text", format_scenario(result, false)}};
  for (const Claim& check : result.file.script ? result.checks.all() : std::vector<Claim>()) {
    const std::string status = to_string(check.status);
    json["checks"].push_back(
        {{"name", check.name}, {"status", status}, {status == "skipped" ? "reason" : "scope", check.text}});
  }
  for (const Location& line : result.not_reached)
    json["not_reached"].push_back({{"file", short_path(line.file)}, {"line", line.line}});
  for (const RunResult& run : result.runs) json["runs"].push_back(run_json(run));
  for (const Finding& finding : result.findings) json["findings"].push_back(finding_json(finding));
  return json;
}

}  // namespace

std::string format_json(const Results& results) {
  Json environment{{"dpcheck", DPCHECK_VERSION}, {"torch", nullptr}, {"gpus", Json::array()}, {"world", results.world}};
  for (const Gpu& gpu : results.gpus)
    environment["gpus"].push_back({{"name", gpu.name}, {"memory_bytes", gpu.memory_bytes}});
  Json scenarios = Json::array();
  for (const ScenarioResult& result : results.scenarios) {
    if (!result.torch_version.empty()) environment["torch"] = result.torch_version;
    scenarios.push_back(scenario_json(result));
  }
  Json written = Json::array();
  for (const auto& [path, kept_at] : results.files.written)
    written.push_back({{"path", path}, {"kept_at", or_null(kept_at)}});
  if (!scenarios.empty()) scenarios.back()["files_written"] = written;
  Json refused = Json::array();
  for (const RefusedSend& one : results.refused)
    refused.push_back({{"what", one.what}, {"server", or_null(one.server)}, {"message", to_string(one)}});
  const Json report{{"format", kReportFormat},         {"exit_status", results.exit_status()},
                    {"error", or_null(results.error)}, {"seed", results.seed},
                    {"environment", environment},      {"scenarios", scenarios},
                    {"files_written", written},        {"files_removed", results.files.removed},
                    {"network_refused", refused}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace dpcheck
