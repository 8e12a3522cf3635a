#include <fmt/format.h>

#include <algorithm>

#include "os/shell_words.h"
#include "supervisor/report/diff.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr int kLinesBefore = 3;
constexpr int kLinesAfter = 2;

std::string html_source(const Location& where) {
  if (!where.known()) return "";
  int number = std::max(1, where.line - kLinesBefore);
  std::string lines;
  for (const std::string& line : source_lines(where.file, number, where.line + kLinesAfter)) {
    lines +=
        fmt::format("<{0}><i>{1}</i>{2}\n</{0}>", number == where.line ? "mark" : "span", number, markup_text(line));
    ++number;
  }
  return fmt::format("<figure class=\"source\"><figcaption>{}:{}{}</figcaption>{}</figure>\n",
                     markup_text(short_path(where.file)), where.line,
                     where.function.empty() ? "" : " in " + markup_text(where.function),
                     lines.empty() ? "" : "<pre>" + lines + "</pre>");
}

std::string html_evidence(const Finding& finding) {
  std::string items;
  const auto add = [&](const std::string& line) { items += fmt::format("<li>{}</li>\n", markup_prose(line)); };
  if (!finding.derived.empty()) add("your batches pass, but not one made from their rows: " + finding.derived);
  for (const std::string& line : finding.evidence) add(line);
  for (const auto& [where, note] : finding.related)
    add(fmt::format("{}:{}: {}", short_path(where.file), where.line, note));
  if (finding.accepted && !finding.of_script) add("everything else was checked against the shards in series");
  std::string html = "<ul>\n" + items + "</ul>\n";
  if (!finding.traceback.empty())
    html += fmt::format("<details><summary>Traceback</summary><pre class=\"log\">{}</pre></details>\n",
                        markup_text(finding.traceback));
  return html;
}

std::string html_advice(const Finding& finding) {
  if (finding.accepted) return "";
  std::string html = fmt::format("<p><b>Fix</b> {}</p>", markup_prose(finding.fix));
  if (finding.has_proposal)
    html += "<p><b>Patch</b> <code>--patch FILE</code> tries an edit, and writes it if it works</p>";
  if (!finding.accept_line.empty())
    html += fmt::format("<p><b>If intended</b> <code>{}</code></p>", markup_text(describe_acceptance(finding)));
  if (!finding.bundle.empty() && !finding.shrunk_to.empty())
    html += fmt::format("<p><b>Replay</b> <code>dpcheck replay {}</code> (shrunk to {})</p>",
                        markup_text(shell_quoted(finding.bundle)), markup_text(finding.shrunk_to));
  return "<div class=\"advice\">" + html + "</div>\n";
}

std::string html_patch(const Patch& patch) {
  std::string lines;
  for (const std::string& line : diff_lines(patch)) {
    const char* tag = line.starts_with('+') ? "ins" : line.starts_with('-') ? "del" : "span";
    lines += fmt::format("<{0}>{1}\n</{0}>", tag, markup_text(line));
  }
  return fmt::format(
      "<figure class=\"source patch\"><figcaption>Patch, proved: {}</figcaption><pre>{}</pre></figure>\n", kPatchProof,
      lines);
}

}  // namespace

std::string html_finding(const Finding& finding, const ScenarioResult& result) {
  std::string badges = html_badge(finding.accepted || finding.warning ? "unsure" : "bad", finding.code);
  const auto add = [&](const std::string& word) { badges += " " + html_badge("quiet", word); };
  add(finding.accepted ? "accepted" : severity_of(finding));
  if (!finding.accepted && std::ranges::count(result.expect, finding.code) > 0) add("expected");
  if (finding.confirmed) add("confirmed by a rerun");
  if (finding.behind && *finding.behind < std::ssize(result.findings))
    add("behind " + result.findings[*finding.behind].code);
  return fmt::format(
      "<article>\n<p>{}</p>\n<h3>{}</h3>\n{}<div class=\"beside\"><div>{}</div>\n{}</div>\n{}</article>\n", badges,
      markup_prose(finding.message), html_source(finding.where), html_evidence(finding),
      html_shards(finding) + html_collectives(finding),
      html_advice(finding) + (shows_patch(finding, result) ? html_patch(finding.patch) : ""));
}

}  // namespace dpcheck
