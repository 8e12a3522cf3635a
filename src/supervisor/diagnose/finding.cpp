#include "supervisor/diagnose/finding.h"

#include <algorithm>

#include "supervisor/input/codes.h"

namespace dpcheck {
namespace {

// The narrowest glob that covers the finding's modules.
std::string accept_line_for(const Finding& finding) {
  if (finding.modules.empty() || finding.modules.front().empty()) return finding.code;
  std::string common = finding.modules.front();
  for (const std::string& module : finding.modules)
    common.erase(std::ranges::mismatch(common, module).in1, common.end());
  if (finding.modules.size() == 1) return finding.code + ":" + common;
  common.erase(common.rfind('.') + 1);
  return common.empty() ? finding.code : finding.code + ":" + common + "*";
}

}  // namespace

void Finding::confirm(const std::string& shown) {
  confirmed = true;
  evidence.push_back("confirmed: " + shown);
}

void Finding::weigh(const std::vector<std::string>& accept) {
  if (modules.empty()) modules = {where.module};
  accepted =
      of_stand_in || std::ranges::all_of(modules, [&](const std::string& module) {
        return std::ranges::any_of(accept, [&](const std::string& entry) { return accepts(entry, code, module); });
      });
  if (code_named(code).entry().may_be_intended || warning) accept_line = accept_line_for(*this);
}

// Where it shows may depend on the wrapper.
bool Finding::is_same_fault(const Finding& other) const {
  if (accepted != other.accepted || (warning && !other.warning && modules != other.modules)) return false;
  return code == other.code && ((where.file == other.where.file && where.line == other.where.line) ||
                                (!subject.empty() && subject == other.subject));
}

}  // namespace dpcheck
