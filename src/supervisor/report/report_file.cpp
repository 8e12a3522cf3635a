#include "supervisor/report/report_file.h"

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <regex>

#include "protocol/request.h"
#include "supervisor/report/text.h"

namespace dpcheck {

void require_place_for_report(ReportKind kind, const std::string& path) {
  // The option, and how its reports begin.
  constexpr std::array<std::pair<const char*, const char*>, 5> kKinds{
      {{"--json", R"(^\{\s*"format": ?\d+,\s*"exit_status")"},
       {"--junit", R"(^<\?xml [^>]*>\s*<testsuites name="dpcheck" )"},
       {"--html", R"(^<!doctype html>[\s\S]*<title>dpcheck: )"},
       {"--sarif", R"(^\{\s*"version": "2\.1\.0",[\s\S]*"name": "dpcheck")"},
       {"--patch", R"(^--- a/.*\n\+\+\+ b/.*\tdpcheck\n)"}}};
  const auto& [option, beginning] = kKinds.at(static_cast<size_t>(kind));
  std::error_code missing;
  if (std::filesystem::is_directory(path, missing)) throw BadScenario(fmt::format("{} {}: is a folder", option, path));
  if (!holds_data(path)) return;
  std::string head(1000, '\0');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  if (std::regex_search(head, std::regex(beginning))) return;
  throw BadScenario(fmt::format(
      "{} would replace {}, which is not an earlier report of that kind; give it a name of its own", option, path));
}

}  // namespace dpcheck
