#pragma once

#include "supervisor/check/context.h"

namespace dpcheck {

// Whatever goes wrong with one scenario is in its result. Only Interrupted is thrown.
ScenarioResult check_scenario(const ScenarioFile& file, const Options& options, Cluster& cluster, WorkerPools& pools,
                              int gpus_present, const Progress& progress);

}  // namespace dpcheck
