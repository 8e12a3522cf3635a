#include "supervisor/report/junit.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "supervisor/judge/wording.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

struct JunitCase {
  std::string name;
  std::string file;
  double seconds = 0;
  std::string element = "system-out";  // or failure, error, skipped; GitLab reads only one for each case
  std::string type;
  std::string message;
  std::string text;
};

JunitCase junit_case(const ScenarioResult& result, std::string text) {
  JunitCase one{.name = result.file.name,
                .file = short_path(result.file.path),
                .seconds = result.seconds,
                .text = std::move(text)};
  if (result.status() == 1) {
    const auto first =
        std::ranges::find_if(result.findings, [&](const Finding& finding) { return result.is_unexpected(finding); });
    const bool found = first != result.findings.end();
    one.element = "failure";
    one.type = found ? first->code : "missing";
    one.message = found ? fmt::format("{}[{}]: {}", first->warning ? "warning" : "error", first->code, first->message)
                        : quoted_list(result.missing_expected()) + " was expected, and not found";
  } else if (result.status() != 0) {
    one.element = "error";
    one.type = result.unreadable ? "unreadable" : "could-not-check";
    one.message = result.doubts.empty() ? describe_verdict(result) : result.doubts.front();
  }
  return one;
}

// Adds cases for an early end and for scenarios that never ran. Otherwise such a run would look like a pass.
void add_ending(const Results& results, std::vector<JunitCase>& cases) {
  if (results.interrupted || !results.error.empty() || results.scenarios.empty()) {
    const std::string why = !results.error.empty() ? results.error
                            : results.interrupted  ? "interrupted"
                                                   : "nothing was checked";
    cases.push_back({"(the run)", "", 0, "error", results.interrupted ? "interrupted" : "ended-early", why, why});
  }
  if (results.not_run > 0)
    cases.push_back({"(not run)", "", 0, "skipped", "", counted(results.not_run, "scenario") + " never ran", ""});
}

// JUnit readers identify a case by class and name, and Jenkins takes what follows the last dot for the class.
std::string junit_class(const std::string& file) {
  std::string dotted = "dpcheck";
  for (const auto& part : std::filesystem::path(file).lexically_normal().relative_path()) {
    std::string word = part;
    std::ranges::replace(word, '.', '_');
    dotted += "." + word;
  }
  return dotted;
}

std::string junit_element(const JunitCase& one) {
  const auto attribute = [](const char* name, const std::string& value) {
    return value.empty() ? "" : fmt::format(" {}=\"{}\"", name, markup_attribute(value));
  };
  return fmt::format(
      "    <testcase{0} name=\"{1}\"{2} time=\"{3:.3f}\">\n      <{4}{5}{6}>{7}</{4}>\n    </testcase>\n",
      attribute("classname", junit_class(one.file)), markup_attribute(one.name), attribute("file", one.file),
      one.seconds, one.element, attribute("type", one.type), attribute("message", first_line(one.message)),
      markup_text(one.text));
}

}  // namespace

std::string format_junit(const Results& results, const DoctorReport* report) {
  std::vector<JunitCase> cases;
  cases.reserve(results.scenarios.size());
  for (const ScenarioResult& result : results.scenarios)
    cases.push_back(junit_case(
        result, report != nullptr ? format_doctor_report(*report, results) : format_scenario(result, false)));
  add_ending(results, cases);

  std::string elements;
  double seconds = 0;
  for (const JunitCase& one : cases) {
    elements += junit_element(one);
    seconds += one.seconds;
  }
  const auto count = [&](const std::string& element) {
    return std::ranges::count(cases, element, &JunitCase::element);
  };
  const std::string totals = fmt::format(R"(name="dpcheck" tests="{}" failures="{}" errors="{}" time="{:.3f}")",
                                         cases.size(), count("failure"), count("error"), seconds);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0} skipped=\"{1}\">\n{2}"
      "  </testsuite>\n</testsuites>\n",
      totals, count("skipped"), elements);
}

}  // namespace dpcheck
