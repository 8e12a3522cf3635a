// Let an operator that fails try again with a tensor moved or cast. What it then accepts names the fault.
#pragma once

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

struct Rescued {
  Trial trial;
  TrialRun run;
};

// Empty unless that repair gets the trial past its error.
std::optional<Rescued> rescue_with(const FailedTrial& given, RepairKind kind);

// The first event is the finding, and other lines with the same fault are listed beside it.
Finding from_events(const std::vector<Event>& events, const FailedTrial& given, const Code& code, std::string fix,
                    const std::string& done);

}  // namespace dpcheck
