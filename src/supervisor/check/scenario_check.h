#pragma once

#include "supervisor/check/ladder.h"

namespace dpcheck {

// Whatever goes wrong with one scenario is in its result. Only Interrupted is thrown.
ScenarioResult check_scenario(const ScenarioFile& file, const Options& options, Cluster& cluster, WorkerPools& pools,
                              int gpus_present, const Progress& progress);

Load load_for(const ScenarioFile& file, const Options& options, int most_gpus);

std::vector<GpuSetup> setups_for(StrategyKind strategy, const Options& options, const Cluster& cluster,
                                 int gpus_present);

}  // namespace dpcheck
