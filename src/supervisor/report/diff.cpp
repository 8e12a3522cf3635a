#include "supervisor/report/diff.h"

#include <algorithm>
#include <set>
#include <sstream>

namespace dpcheck {

// Scenarios may share a file. A patch was proved on the file as it is, so only the first for each file is taken.
std::string format_patches(const Results& results) {
  std::string diffs;
  std::set<std::string> files;
  for (const ScenarioResult& scenario : results.scenarios) {
    for (const Finding& finding : scenario.findings) {
      const std::vector<Replacement>& edits = finding.patch.replacements;
      if (std::ranges::any_of(edits, [&](const Replacement& edit) { return files.contains(edit.file); })) continue;
      diffs += finding.patch.diff;
      for (const Replacement& edit : edits) files.insert(edit.file);
    }
  }
  return diffs;
}

bool shows_patch(const Finding& finding, const ScenarioResult& result) {
  const auto last = std::find_if(result.findings.rbegin(), result.findings.rend(),
                                 [](const Finding& one) { return !one.patch.diff.empty(); });
  return last != result.findings.rend() && &*last == &finding;
}

std::vector<std::string> diff_lines(const Patch& patch) {
  std::vector<std::string> lines;
  std::istringstream text(patch.diff);
  for (std::string line; std::getline(text, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("+++ b/")) line = line.substr(0, line.find('\t'));
    for (size_t tab = 0; (tab = line.find('\t', tab)) != std::string::npos;) line.replace(tab, 1, "    ");
    lines.push_back(line);
  }
  return lines;
}

}  // namespace dpcheck
