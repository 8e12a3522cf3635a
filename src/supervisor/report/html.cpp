#include "supervisor/report/html.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr const char* kStyleSheet =
#include "html_style.inc"
    ;

// The empty icon keeps browsers from asking for one.
constexpr const char* kHtmlPage = R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>dpcheck: {summary}</title>
<style>
{style}</style>
</head>
<body>
<header><h1><span>dpcheck</span> {summary}</h1><p class="aside">{setting}</p></header>
<main>
{body}</main>
</body>
</html>
)";

std::string html_setting(const Results& results) {
  std::vector<std::string> facts{"dpcheck " DPCHECK_VERSION};
  const auto loaded =
      std::ranges::find_if(results.scenarios, [](const ScenarioResult& one) { return !one.torch_version.empty(); });
  if (loaded != results.scenarios.end()) facts.push_back("torch " + loaded->torch_version);
  for (auto gpu = results.gpus.begin(); gpu != results.gpus.end(); ++gpu) {
    if (std::ranges::find(results.gpus, gpu->name, &Gpu::name) == gpu)
      facts.push_back(fmt::format("{} × {}", std::ranges::count(results.gpus, gpu->name, &Gpu::name), gpu->name));
  }
  if (results.world > 1) facts.push_back(counted(results.world, "rank"));
  facts.push_back(fmt::format("seed {} · exit status {}", results.seed, results.exit_status()));
  return markup_text(fmt::format("{}", fmt::join(facts, " · ")));
}

std::string html_remarks(const ScenarioResult& result) {
  std::string items;
  const auto add = [&](const char* tone, const char* label, const std::string& line) {
    items += fmt::format("<dt class=\"{}\">{}</dt><dd>{}</dd>\n", tone, label, markup_prose(line));
  };
  for (const std::string& line : result.doubts) add("unsure", result.unreadable ? "error" : "could not check", line);
  for (const std::string& code : result.missing_expected())
    add("bad", "missing", fmt::format("`{}` was expected, and not found", code));
  for (const std::string& line : result.warnings) add("unsure", "warning", line);
  if (result.verdict() == Verdict::consistent && !result.runs.empty())
    add("good", "covered", describe_coverage(result.coverage));
  if (result.verdict() == Verdict::inconsistent && result.doubts.empty() && !result.runs.empty())
    add("quiet", "behind it", describe_remainder(result));
  for (const RunResult& run : result.runs) {
    if (run.status == RunResult::Status::skipped) add("quiet", "skipped", describe_run(run) + ": " + run.reason);
  }
  for (const std::string& line : result.checked()) add("good", "checked", line);
  for (const std::string& line : result.left_unchecked()) add("quiet", "not checked", line);
  for (const std::string& line : describe_not_reached(result)) add("quiet", "not reached", line);
  for (const std::string& line : result.notes) add("quiet", "note", line);
  return "<dl>\n" + items + "</dl>\n";
}

std::string html_findings(const ScenarioResult& result) {
  std::string html;
  for (const Finding& finding : result.findings) html += html_finding(finding, result);
  return html;
}

std::string html_scenario(const ScenarioResult& result, size_t number, bool alone) {
  return fmt::format(
      "<details class=\"card scenario\" id=\"scenario-{}\"{}>\n<summary><h2>{}</h2> {} "
      "<span class=\"aside\">{} · {} · {:.1f} s</span></summary>\n{}{}<div class=\"charts\">\n{}{}</div>\n</details>\n",
      number, alone || result.status() != 0 || !result.findings.empty() ? " open" : "", markup_text(result.file.name),
      html_status(result), describe_verdict(result), markup_text(short_path(result.file.path)), result.seconds,
      html_findings(result), html_remarks(result), html_margins(result.runs),
      html_memory(result.runs) + html_rows_seen(result.rows_seen));
}

}  // namespace

std::string html_page(const Results& results, const std::string& summary, const std::string& body) {
  std::string alarms;
  if (results.interrupted)
    alarms += "<p class=\"card alarm\">The run was interrupted. These are its results so far.</p>\n";
  if (!results.error.empty()) alarms += fmt::format("<p class=\"card alarm\">{}</p>\n", markup_prose(results.error));
  return fmt::format(fmt::runtime(kHtmlPage), fmt::arg("summary", summary), fmt::arg("style", kStyleSheet),
                     fmt::arg("setting", html_setting(results)), fmt::arg("body", alarms + body));
}

std::string format_html(const Results& results, const DoctorReport* report) {
  std::string body;
  if (report != nullptr) {
    const std::string findings = html_findings(results.scenarios.front());
    if (!findings.empty()) body += "<section class=\"card\">\n" + findings + "</section>\n";
    body += html_checks(*report);
  } else {
    body += html_glance(results);
    for (size_t i = 0; i < results.scenarios.size(); ++i)
      body += html_scenario(results.scenarios[i], i, results.scenarios.size() == 1);
  }
  for (const std::string& line : describe_files(results.files))
    body += fmt::format("<p class=\"card\">Files: {}</p>\n", markup_text(line));
  for (const std::string& line : describe_refusals(results))
    body += fmt::format("<p class=\"card\">Network: {}</p>\n", markup_text(line));
  const std::string summary = report != nullptr ? format_doctor_summary(*report) : format_summary(results);
  return html_page(results, first_line(summary), body);
}

}  // namespace dpcheck
