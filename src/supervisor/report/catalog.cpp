#include "supervisor/report/catalog.h"

#include <fmt/format.h>

#include <sstream>
#include <utility>

#include "supervisor/input/codes.h"

namespace dpcheck {
namespace {

constexpr const char* kPageIntroduction = R"(# Findings

<!-- Edit the code's entry in its diagnosis, then run: dpcheck explain --markdown > docs/findings.md -->

Every finding has one of these codes. `dpcheck explain CODE` prints the same entry in a terminal. Each wrong example is a
complete scenario or script that you can save as `example.py`. The tests run it, and its right version, on two virtual
GPUs.

| Code | Meaning |
|---|---|
)";

void read_example(std::istream& text, CatalogEntry& entry) {
  bool skipped = false;
  for (std::string line; std::getline(text, line);) {
    if (!line.starts_with('+')) entry.wrong += (line.empty() ? line : line.substr(1)) + "\n";
    const bool changed = line.starts_with('+') || line.starts_with('-');
    if (changed) entry.changes += (skipped && !entry.changes.empty() ? " ...\n" : "") + line + "\n";
    skipped = !changed;
  }
}

std::string fill_paragraph(const std::string& paragraph, size_t width) {
  std::istringstream words(paragraph);
  std::string filled, line;
  for (std::string word; words >> word;) {
    if (!line.empty() && line.size() + 1 + word.size() > width) filled += std::exchange(line, "") + "\n";
    line += (line.empty() ? "" : " ") + word;
  }
  return filled + line + "\n";
}

std::string inset_listing(const std::string& listing) {
  std::istringstream lines(listing);
  std::string inset;
  for (std::string line; std::getline(lines, line);) inset += (line.empty() ? "" : "    ") + line + "\n";
  return inset;
}

std::string page_section(const std::string& code, const CatalogEntry& entry) {
  constexpr size_t kWidth = 120;
  const std::string example = entry.command.empty()
                                  ? ""
                                  : fmt::format("Wrong (`{}`):\n\n```python\n{}```\n\nRight:\n\n```diff\n{}```\n\n",
                                                entry.command, entry.wrong, entry.changes);
  return fmt::format("\n## {}\n\n{}\n{}{}", code, fill_paragraph(entry.summary + " " + entry.cause, kWidth), example,
                     fill_paragraph("**Fix.** " + entry.fix, kWidth));
}

}  // namespace

CatalogEntry catalog_entry(const std::string& code) {
  std::istringstream text(code_named(code).entry().text);
  text >> std::ws;
  std::string line;
  CatalogEntry entry;
  for (std::string* paragraph : {&entry.summary, &entry.cause, &entry.fix}) {
    while (std::getline(text, line) && !line.empty()) *paragraph += (paragraph->empty() ? "" : " ") + line;
  }
  if (std::getline(text, line)) {
    entry.command = line.starts_with("@@ exec") ? "dpcheck" + line.substr(2) + " example.py"
                                                : "dpcheck run example.py --gpus 2" + line.substr(2);
  }
  read_example(text, entry);
  return entry;
}

std::string format_code_list() {
  std::string list;
  for (const std::string& code : finding_codes()) {
    const CatalogEntry entry = catalog_entry(code);
    list += fmt::format("{:<29}{}\n", code, entry.summary);
  }
  return list + "\n`dpcheck explain CODE` gives the cause, an example and the fix.\n";
}

std::string format_explanation(const std::string& code) {
  constexpr size_t kWidth = 80;
  const CatalogEntry entry = catalog_entry(code);
  const std::string title = fill_paragraph(code + ": " + entry.summary, kWidth);
  const std::string example = entry.command.empty()
                                  ? ""
                                  : fmt::format("Wrong ({}):\n\n{}\nRight, with these changes:\n\n{}\n", entry.command,
                                                inset_listing(entry.wrong), inset_listing(entry.changes));
  return fmt::format("{}\n{}\n{}{}", title, fill_paragraph(entry.cause, kWidth), example,
                     fill_paragraph("Fix: " + entry.fix, kWidth));
}

std::string format_findings_page() {
  std::string table, sections;
  for (const std::string& code : finding_codes()) {
    const CatalogEntry entry = catalog_entry(code);
    table += fmt::format("| [`{0}`](#{0}) | {1} |\n", code, entry.summary);
    sections += page_section(code, entry);
  }
  return kPageIntroduction + table + sections;
}

}  // namespace dpcheck
