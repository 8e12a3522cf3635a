// Runs a script under the hooks of _memory/, inside a fence. What it writes is thrown away, but for downloads.
#pragma once

#include "os/temporary_folder.h"
#include "supervisor/memory/process_memory.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

class MemoryRunner {
 public:
  // `finds` says whether a launcher inside may ask for more nodes, and for more GPUs.
  MemoryRunner(Script script, const std::filesystem::path& out, const Permissions& allowed,
               std::pair<bool, bool> finds);

  // With `gpus` other than 0, on that many for each node. These throw CannotCheck and Interrupted.
  MemoryRun predict(MemorySettings trial = {.loader = -1}, int gpus = 0);
  MemoryRun measure();

  const Script& script() const { return script_; }
  // From now on predictions compute all values.
  void compute() { computes_ = true; }
  bool computes() const { return computes_; }

 private:
  MemoryRun run(Script script, MemorySettings settings);

  Script script_;
  TemporaryFolder runs_;
  Fence fence_;
  std::pair<bool, bool> finds_;
  bool computes_ = false;
  int count_ = 0;
};

}  // namespace dpcheck
