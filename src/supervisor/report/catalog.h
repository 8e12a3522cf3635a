// What each code means, for `dpcheck explain` and docs/findings.md.
#pragma once

#include <string>

namespace dpcheck {

// Each code with its summary.
std::string format_code_list();

// Throws BadScenario for an unknown code.
std::string format_explanation(const std::string& code);

// The whole of docs/findings.md.
std::string format_findings_page();

}  // namespace dpcheck
