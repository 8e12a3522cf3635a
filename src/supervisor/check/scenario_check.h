#pragma once

#include "supervisor/check/ladder.h"

namespace dpcheck {

// Whatever goes wrong with one scenario is in its result. Only Interrupted is thrown.
ScenarioResult check_scenario(const ScenarioFile& file, const Options& options, Cluster& cluster, Crews& crews,
                              int gpus_present, const Progress& progress);

Load load_for(const ScenarioFile& file, const Options& options, int most_gpus);

std::vector<Placement> placements_for(Strategy strategy, const Options& options, const Cluster& cluster,
                                      int gpus_present);

}  // namespace dpcheck
