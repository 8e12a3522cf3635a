// What each code means, for `dpcheck explain` and docs/findings.md.
#pragma once

#include <string>

namespace dpcheck {

struct CatalogEntry {
  std::string summary, cause, fix;
  std::string command;  // empty where there is no example
  std::string wrong, changes;
};

CatalogEntry catalog_entry(const std::string& code);

// Each code with its summary.
std::string format_code_list();

// Throws BadScenario for an unknown code.
std::string format_explanation(const std::string& code);

// The whole of docs/findings.md.
std::string format_findings_page();

}  // namespace dpcheck
