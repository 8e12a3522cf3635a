// Note [Snapshots]
// A script's set-up (its data, its weights, its wrappers) may take minutes, and a check makes dozens of trials. So on
// virtual GPUs each process of a rerun leaves a copy of itself where its loop first asks for data: a fork that waits.
// A later trial with the same set-up runs in forks of those copies, which connect their groups again. Each starts from
// the same state, the loop's own counters included, and an experiment that crashes costs no new start.
//
// Two set-ups are the same if the trials agree on all that the first had read by then. A fork lacks the threads and
// connections of its original, so a new failure counts only if the script also has it when it is started again.
//
// CUDA does not survive a fork. On real GPUs every trial starts the script, with its imports done.
#pragma once

#include <list>

#include "supervisor/workers/script_run.h"

namespace dpcheck {

// All that a run of the script is started with.
struct ScriptStart {
  Script script;
  Trial trial;
  RunSettings settings;
};

class Snapshots {
 public:
  struct Snapshot {
    ScriptStart start;
    std::vector<SnapshotEntry> ranks;
    std::unique_ptr<FenceFiles> files;
    bool is_whole = true;   // it has all the files of its set-up
    int first_updates = 0;  // that its original went on to make
    int updates = 0;        // the most that its forks have made

    ~Snapshot();
  };

  // Null if none has this set-up. Those that leave it too little memory are ended.
  Snapshot* find(const ScriptStart& start);

  // While a run that takes snapshots is under way.
  void look(const ScriptStart& start, const Fence& fence);
  // When it has ended. It takes the fence's files.
  void adopt(const ScriptStart& start, const TrialRun& run, const Fence& fence);

  void note_start(const TrialRun& run);
  // Whether this outcome of its fork needs no control.
  bool trusts(Snapshot& snapshot, const TrialRun& run) const;

  bool is_on() const { return is_on_; }
  void turn_off() { is_on_ = false, clear(); }
  void clear() { kept_.clear(); }

 private:
  std::list<Snapshot> kept_;  // most recently used first
  FenceFiles::Listing listing_;
  std::set<std::pair<Failure::Kind, Location>> failures_;
  bool is_on_ = true;
};

}  // namespace dpcheck
