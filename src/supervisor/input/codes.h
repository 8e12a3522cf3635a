// The codes of findings, as users write them in `accept` and `expect`.
#pragma once

#include <string>
#include <vector>

namespace dpcheck {

const std::vector<std::string>& finding_codes();

// Throws BadScenario unless `entry` is a code, alone or before a colon.
void require_code(const std::string& entry);

// Whether `code[:glob]` covers a finding in `module`.
bool accepts(const std::string& entry, const std::string& code, const std::string& module);

}  // namespace dpcheck
