// `exec --soak`: runs a script that has passed again and again under the hooks of `watch`, to find a faulty machine.
#pragma once

#include "supervisor/check/context.h"
#include "supervisor/check/script_check.h"

namespace dpcheck {

void soak_script(const ScriptCheck& check, const Options& options, const std::vector<Gpu>& gpus,
                 const Progress& progress, ScenarioResult& result);

}  // namespace dpcheck
