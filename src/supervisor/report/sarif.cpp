#include "supervisor/report/sarif.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "supervisor/report/catalog.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

using Sarif = nlohmann::ordered_json;

// Brackets would begin a link, and braces a placeholder.
Sarif sarif_message(const std::string& text) {
  std::string plain;
  for (const char letter : spelled_out(text)) {
    if (letter == '[' || letter == ']') plain += '\\';
    plain += letter == '{' || letter == '}' ? std::string(2, letter) : std::string(1, letter);
  }
  return {{"text", plain}};
}

Sarif sarif_artifact(const std::string& file) {
  const std::string path = short_path(file);
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const unsigned char letter : path) {
    const bool is_plain =
        std::isalnum(letter) != 0 || std::string_view("/._-~").find(static_cast<char>(letter)) != std::string::npos;
    uri += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return {{"uri", uri}};
}

Sarif sarif_location(const std::string& file, int line) {
  return {{"physicalLocation", {{"artifactLocation", sarif_artifact(file)}, {"region", {{"startLine", line}}}}}};
}

Sarif sarif_fix(const Finding& finding) {
  std::map<std::string, Sarif> by_file;
  for (const Replacement& edit : finding.patch.replacements) {
    // Whole lines with their endings, so the region ends where the next line begins.
    const Sarif lines{
        {"startLine", edit.first}, {"startColumn", 1}, {"endLine", edit.first + edit.count}, {"endColumn", 1}};
    by_file[edit.file].push_back({{"deletedRegion", lines}, {"insertedContent", {{"text", edit.text}}}});
  }
  Sarif changes;
  for (const auto& [file, replacements] : by_file)
    changes.push_back({{"artifactLocation", sarif_artifact(file)}, {"replacements", replacements}});
  return {{"description", sarif_message(finding.fix)}, {"artifactChanges", changes}};
}

Sarif sarif_result(const ScenarioResult& scenario, const Finding& finding) {
  std::string text = finding.message;
  for (const std::string& line : finding.evidence) text += "\n" + line;
  const bool has_line = finding.where.known();
  Sarif result{{"ruleId", finding.code},
               {"level", severity_of(finding)},
               {"message", sarif_message(text + "\nfix: " + finding.fix)},
               {"locations", Sarif::array({sarif_location(has_line ? finding.where.file : scenario.file.path,
                                                          has_line ? finding.where.line : 1)})}};
  for (const auto& [where, note] : finding.related) {
    if (!where.known()) continue;
    Sarif related = sarif_location(where.file, where.line);
    related["id"] = result["relatedLocations"].size();
    related["message"] = sarif_message(note);
    result["relatedLocations"].push_back(related);
  }
  if (!finding.patch.diff.empty()) result["fixes"].push_back(sarif_fix(finding));
  return result;
}

}  // namespace

std::string format_sarif(const Results& results) {
  Sarif found = Sarif::array(), rules = Sarif::array(), problems = Sarif::array();
  const auto add_problem = [&](const std::string& text) {
    problems.push_back({{"level", "error"}, {"message", sarif_message(text)}});
  };
  if (!results.error.empty()) add_problem(results.error);
  std::set<std::string> codes;
  for (const ScenarioResult& scenario : results.scenarios) {
    for (const std::string& doubt : scenario.doubts) add_problem(scenario.file.name + ": " + doubt);
    for (const Finding& finding : scenario.findings) {
      // GitHub ignores `suppressions`, and would raise an alert for each.
      if (finding.accepted || std::ranges::count(scenario.expect, finding.code) > 0) continue;
      found.push_back(sarif_result(scenario, finding));
      if (!codes.insert(finding.code).second) continue;
      const CatalogEntry text = catalog_entry(finding.code);
      rules.push_back({{"id", finding.code},
                       {"shortDescription", sarif_message(text.summary)},
                       {"fullDescription", sarif_message(text.cause)},
                       {"help", sarif_message(text.fix)}});
    }
  }
  const Sarif invocation{{"executionSuccessful", problems.empty() && !results.interrupted},
                         {"exitCode", results.exit_status()},
                         {"toolExecutionNotifications", problems}};
  const Sarif run{{"tool", {{"driver", {{"name", "dpcheck"}, {"version", DPCHECK_VERSION}, {"rules", rules}}}}},
                  {"invocations", Sarif::array({invocation})},
                  {"results", found}};
  const Sarif log{{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                  {"version", "2.1.0"},
                  {"runs", Sarif::array({run})}};
  return log.dump(2, ' ', false, Sarif::error_handler_t::replace) + "\n";
}

}  // namespace dpcheck
