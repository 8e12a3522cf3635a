// What a passing trial has compared, and how small an error it would have caught.
#pragma once

#include "supervisor/diagnose/result.h"
#include "supervisor/judge/outcome.h"

namespace dpcheck {

// Adds what a trial on several GPUs has compared, and doubts it where that proves nothing.
void add_coverage(const Outcome& outcome, ScenarioResult& result);

// Says that these libraries seemed absent, if any.
void note_hidden(const std::vector<std::string>& libraries, ScenarioResult& result);

// Whether rounding hides even a large error in most of the tensors that decide.
bool is_dull(const Outcome& outcome);

void add_widths(const Outcome& outcome, Coverage& coverage);

// The tensors that came closest to their bounds.
void note_worst(const Outcome& outcome, RunResult& run);

void add_once(std::vector<std::string>& texts, const std::string& text);

}  // namespace dpcheck
