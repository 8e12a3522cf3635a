// Experiments on a job that has ended: it is started again, inside a fence, and the machine is examined.
#pragma once

#include <functional>

#include "os/temporary_folder.h"
#include "supervisor/diagnose/finding.h"
#include "supervisor/watch/ranks.h"
#include "supervisor/workers/cluster.h"
#include "supervisor/workers/script.h"

namespace dpcheck {

struct Rerun {
  std::unique_ptr<WatchedRanks> ranks;
  ScriptEnding ending;
};

class Reruns {
 public:
  // `gpus` are the real ones.
  Reruns(Script script, std::vector<Gpu> gpus, Cluster& cluster, const std::filesystem::path& out,
         const Permissions& allowed, std::function<void(const std::string&)> progress);

  enum class Place { same, other_gpus, virtual_gpus };
  bool has(Place place) const;
  // Throws CannotCheck and Interrupted.
  Rerun run(WatchSettings settings, const std::string& doing, Place place = Place::same);

  // The short doctor, of the GPUs and of the links between them. It adds what was found sound to `ruled_out`.
  std::optional<Finding> examine_machine(int gpus, bool of_ranks, std::vector<std::string>& ruled_out);

 private:
  Script script_;
  std::vector<Gpu> gpus_;
  Cluster& cluster_;
  TemporaryFolder runs_;
  Fence fence_;
  std::function<void(const std::string&)> progress_;
  int count_ = 0;
};

}  // namespace dpcheck
