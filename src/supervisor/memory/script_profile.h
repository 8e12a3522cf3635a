// A script's memory over its whole job, and what is wrong with it.
#pragma once

#include "supervisor/diagnose/finding.h"
#include "supervisor/memory/projection.h"
#include "supervisor/memory/script_runs.h"

namespace dpcheck {

struct ScriptMemory {
  MemoryProfile profile;
  std::optional<Finding> finding;
  std::vector<std::string> scope;  // "batches 0 to 624 of the loader at train.py:41"
  std::vector<std::string> not_checked;
  std::optional<MarkEntry> worst;  // of the batches that loaders gave
  int usual_length = 0;
  int64_t batches_scanned = 0;
  std::string torch_version;
};

// `predicted` gives a measured run its parts and lines. Throws CannotCheck if nothing was put on a GPU.
ScriptMemory profile_run(const MemoryRun& run, int64_t capacity, int gpus_of_node,
                         const ScriptMemory* predicted = nullptr);

// Predicts, and then measures if the script's GPUs are real and `measures` is set. Throws CannotCheck.
ScriptMemory profile_script(MemoryRunner& runner, int64_t capacity, bool measures,
                            const std::function<void(const std::string&)>& progress);

}  // namespace dpcheck
