#include "supervisor/report/annotations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr std::string_view kSpecialInMessage = "%\n";
constexpr std::string_view kSpecialInProperty = "%\n:,";

std::string for_runner(const std::string& text, std::string_view special) {
  std::string escaped;
  for (const char letter : printable(text)) {
    escaped += special.find(letter) == std::string_view::npos ? std::string(1, letter)
                                                              : fmt::format("%{:02X}", static_cast<int>(letter));
  }
  return escaped;
}

// Empty for a file outside the checkout, which GitHub cannot show.
std::string workspace_path(const std::string& file) {
  const char* workspace = std::getenv("GITHUB_WORKSPACE");
  std::error_code error;
  const std::filesystem::path relative = std::filesystem::relative(
      std::filesystem::absolute(file, error), workspace != nullptr && *workspace != '\0' ? workspace : ".", error);
  return file.empty() || relative.empty() || *relative.begin() == ".." ? "" : relative.string();
}

std::string annotation_of(const ScenarioResult& result, const Finding& finding) {
  std::string message = finding.message;
  std::string place;
  const std::string own_file = finding.where.known() ? workspace_path(finding.where.file) : "";
  if (!own_file.empty()) {
    place = fmt::format("file={},line={},", for_runner(own_file, kSpecialInProperty), finding.where.line);
  } else {
    const std::string scenario = workspace_path(result.file.path);
    if (!scenario.empty()) place = fmt::format("file={},line=1,", for_runner(scenario, kSpecialInProperty));
    if (finding.where.known()) message += fmt::format("\nat {}:{}", finding.where.file, finding.where.line);
  }
  for (const std::string& line : finding.evidence) message += "\n" + line;
  if (!finding.fix.empty()) message += "\nfix: " + finding.fix;
  return fmt::format("::{} {}title={}::{}\n", severity_of(finding), place,
                     for_runner(fmt::format("{} in {}", finding.code, result.file.name), kSpecialInProperty),
                     for_runner(message, kSpecialInMessage));
}

}  // namespace

std::string format_annotations(const Results& results) {
  const char* on_github = std::getenv("GITHUB_ACTIONS");
  if (on_github == nullptr || std::string_view(on_github) != "true") return "";
  std::string lines;
  for (const ScenarioResult& result : results.scenarios) {
    for (const Finding& finding : result.findings) {
      if (!finding.accepted && std::ranges::count(result.expect, finding.code) == 0)
        lines += annotation_of(result, finding);
    }
  }
  return lines;
}

}  // namespace dpcheck
