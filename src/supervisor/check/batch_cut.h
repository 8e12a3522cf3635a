#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/judge/outcome.h"

namespace dpcheck {

// How the finding's batch was cut in `run`. It has no shards if the run did not get that far, or used one device.
BatchCut cut_of(const Finding& finding, const TrialRun& run, const Description& description);

}  // namespace dpcheck
