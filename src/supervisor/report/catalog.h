// What each code means, for `dpcheck explain` and docs/findings.md.
//
// report/catalog/CODE.txt holds three paragraphs: summary, cause and fix. Then come `@@ OPTIONS` for `dpcheck run` and
// a scenario as a diff, whose `-` lines make it wrong and whose `+` lines make it right. A code that nothing reports
// has a summary alone.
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
