// What would fit, found by predicting the script again with other batches and on more GPUs.
#pragma once

#include "supervisor/memory/script_profile.h"

namespace dpcheck {

void advise(MemoryRunner& runner, ScriptMemory& memory, const std::function<void(const std::string&)>& progress);

}  // namespace dpcheck
