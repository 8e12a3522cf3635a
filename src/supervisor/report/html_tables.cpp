#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/terminal.h"

namespace dpcheck {
namespace {

// Sorts the columns in the order of the runs: one device, and then each strategy.
using OverviewColumn = std::tuple<int, Devices, int>;

OverviewColumn column_of(const RunResult& run) {
  return {run.strategy ? static_cast<int>(*run.strategy) + 1 : 0, run.devices, run.gpus};
}

std::string column_heading(const OverviewColumn& column) {
  const auto& [stage, devices, gpus] = column;
  if (devices == Devices::cpu) return "<th>CPU<small>reference</small></th>";
  return fmt::format("<th>{}<small>{}</small></th>",
                     stage == 0 ? "1 GPU" : fmt::format("{} × {}", kStrategies.at(stage - 1).name, gpus),
                     to_string(devices));
}

std::string rung_cell(const ScenarioResult& result, const OverviewColumn& column) {
  const auto run = std::ranges::find(result.runs, column, column_of);
  if (run == result.runs.end()) return "<td></td>";
  // On a narrow screen the word is hidden, and only the sign shows.
  const auto mark = [](const char* tone, const char* sign, const char* word) {
    return fmt::format(R"(<span class="badge {}">{}<span class="word"> {}</span></span>)", tone, sign, word);
  };
  const std::string badge = run->status == RunResult::Status::ok       ? mark("good", "✓", "agrees")
                            : run->status == RunResult::Status::failed ? mark("bad", "✗", "fails")
                                                                       : mark("quiet", "–", "skipped");
  return fmt::format("<td title=\"{}\">{}</td>",
                     markup_attribute(describe_run(*run) + (run->reason.empty() ? "" : ": " + run->reason)), badge);
}

std::string table_card(const char* kind, const std::string& headings, const std::string& rows) {
  if (rows.empty()) return "";
  return fmt::format("<div class=\"card wide\"><table class=\"{}\">\n<tr>{}</tr>\n{}</table></div>\n", kind, headings,
                     rows);
}

}  // namespace

std::string html_badge(const char* tone, const std::string& word) {
  return fmt::format("<span class=\"badge {}\">{}</span>", tone, markup_text(word));
}

std::string html_status(const ScenarioResult& result) {
  const int status = result.status();
  if (status == 0) return html_badge("good", result.expect.empty() ? "pass" : "as expected");
  return status == 3 ? html_badge("unsure", "inconclusive") : html_badge("bad", status == 2 ? "unreadable" : "fail");
}

std::string html_glance(const Results& results) {
  std::set<OverviewColumn> columns;
  for (const ScenarioResult& result : results.scenarios)
    std::ranges::transform(result.runs, std::inserter(columns, columns.end()), column_of);
  std::string headings = "<th>Scenario</th><th>Result</th>";
  for (const OverviewColumn& column : columns) headings += column_heading(column);

  std::string rows;
  for (size_t i = 0; i < results.scenarios.size(); ++i) {
    const ScenarioResult& result = results.scenarios[i];
    rows += fmt::format(R"(<tr><th scope="row"><a href="#scenario-{}">{}</a></th><td>{}</td>)", i,
                        markup_text(result.file.name), html_status(result));
    for (const OverviewColumn& column : columns) rows += rung_cell(result, column);
    rows += "<td>";
    for (const Finding& finding : result.findings) rows += fmt::format("<code>{}</code> ", markup_text(finding.code));
    rows += "</td></tr>\n";
  }
  return table_card("glance", headings + "<th>Findings</th>", rows);
}

std::string html_checks(const DoctorReport& report) {
  using enum HardwareTest::Status;
  std::string rows;
  for (const Check& check : report.checks) {
    const HardwareTest& test = check.test;
    const char* tone = test.status == ok        ? "good"
                       : test.status == warning ? "unsure"
                       : test.status == failed  ? "bad"
                                                : "quiet";
    rows += fmt::format("<tr><th scope=\"row\">{}</th><td>{}</td><td>{} {}</td><td>{}</td></tr>\n",
                        markup_text(test.name), html_badge(tone, to_string(test.status)), markup_text(check.host),
                        markup_text(describe_gpus(test)), markup_prose(test.detail));
  }
  const bool pretend = report.devices == Devices::virtual_gpu && report.rounds > 0;
  return table_card("checks", "<th>Check</th><th>Result</th><th>Where</th><th>Detail</th>", rows) +
         fmt::format("<p class=\"aside\">{} in {:.1f} s{}</p>\n", counted(report.rounds, "round"), report.seconds,
                     pretend ? ", on virtual GPUs: no card was examined" : "");
}

}  // namespace dpcheck
