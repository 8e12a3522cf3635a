// The parts of the HTML report. Each is empty where it has nothing to show.
#pragma once

#include <string>

#include "supervisor/diagnose/result.h"

namespace dpcheck {

struct DoctorReport;

// The whole page, with the run's error before `body`.
std::string html_page(const Results& results, const std::string& summary, const std::string& body);

// `tone` is a class of html.css: good, bad, unsure or quiet.
std::string html_badge(const char* tone, const std::string& word);
std::string html_bar(const std::string& label, const char* tone, double share, const std::string& value);
std::string html_status(const ScenarioResult& result);

// The overview: a row for each scenario, linked to `#scenario-N`, and a column for each set of devices.
std::string html_glance(const Results& results);
std::string html_checks(const DoctorReport& report);

std::string html_finding(const Finding& finding, const ScenarioResult& result);

std::string html_shards(const Finding& finding);
std::string html_collectives(const Finding& finding);
std::string html_rows_seen(const RowsSeen& rows);
std::string html_margins(const std::vector<RunResult>& runs);
std::string html_memory(const std::vector<RunResult>& runs);

}  // namespace dpcheck
