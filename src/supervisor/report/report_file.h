// A report replaces only an earlier report of its kind, or an empty file.
#pragma once

#include <string>

namespace dpcheck {

enum class ReportKind { json, junit, html, sarif, patch };

// Throws BadScenario.
void require_place_for_report(ReportKind kind, const std::string& path);

}  // namespace dpcheck
