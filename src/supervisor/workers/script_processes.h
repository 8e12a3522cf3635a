// The processes of one run of a script. None outlives this object, or else its run's folder of states.
#pragma once

#include <filesystem>
#include <set>

#include "os/spawn.h"

namespace dpcheck {

// What the processes that take part in a run are doing: see ScriptWatch.
struct Activity {
  std::string letters;
  std::string states;  // changes with every deed
  double cpu_seconds = 0;
};

class ScriptProcesses {
 public:
  ScriptProcesses() = default;
  ScriptProcesses(const ScriptProcesses&) = delete;
  ScriptProcesses& operator=(const ScriptProcesses&) = delete;
  virtual ~ScriptProcesses() = default;

  // The status of the first that has failed so far, or 0.
  virtual int reap() = 0;
  virtual bool any_runs() const = 0;
  virtual void ask_to_end() = 0;

  // Of those on other hosts. `collect` ends them, and brings what they have left to this one.
  virtual Activity activity_elsewhere() const { return {}; }
  virtual void collect() {}
};

// One for each rank's command.
class Keepers final : public ScriptProcesses {
 public:
  Keepers() = default;
  Keepers(const Keepers&) = delete;
  Keepers& operator=(const Keepers&) = delete;
  ~Keepers() override;

  void start(Spawn child) { running_.insert(spawn(std::move(child))); }
  int reap() override;
  bool any_runs() const override { return !running_.empty(); }
  void ask_to_end() override;

 private:
  std::set<pid_t> running_;
  int failure_ = 0;
};

// One of each rank's snapshot, which ends it when its connection closes.
class Forks final : public ScriptProcesses {
 public:
  // Throws CannotCheck if a snapshot has ended.
  Forks(const std::vector<std::string>& addresses, const std::filesystem::path& folder);

  int reap() override;
  bool any_runs() const override { return !running_.empty(); }
  void ask_to_end() override { running_.clear(); }

 private:
  std::vector<Descriptor> running_;
  int failure_ = 0;
};

}  // namespace dpcheck
