// Runs a script's trials, each as a run of the script: see Note [A trial runs the script].
#pragma once

#include <list>
#include <map>

#include "supervisor/workers/budget.h"
#include "supervisor/workers/snapshots.h"

namespace dpcheck {

struct ScriptSettings {
  int steps = 0;  // that are compared
  bool steps_given = false;
  int64_t seed = 0;
  std::string entry;
  bool constructors = false;  // each module keeps its arguments, for --save-scenario
  std::filesystem::path working_folder;
  std::filesystem::path out;
  std::string name;
  Permissions allowed;
  bool thorough = false;
  std::vector<std::string> one_gpu_words;  // that follow the command there
  bool finds_nodes = false;                // see RunSettings
  bool finds_gpus = false;
};

class ScriptRunner final : public TrialRunner {
 public:
  ScriptRunner(Cluster& cluster, Script script, ScriptSettings settings);
  // One that has seen no run. It borrows the fence and the fork servers, so only one of the two may be at work.
  std::unique_ptr<ScriptRunner> start_afresh() const;

  // The run that the user sees, whose files and refusals are listed however it ends.
  const ScriptRun& watch(FileChanges& files, std::vector<RefusedSend>& refused);
  // The first run of a script with edits.
  const ScriptRun& watch_unseen();
  // Makes that run again, unseen and with this feed. It then takes the first's place.
  void watch_again(const Feed& feed);
  // After which a run that skips ahead is stopped.
  void set_skip_seconds(double seconds) { skip_seconds_ = seconds; }
  // That run, as a trial on the GPUs that the script has turned out to use.
  const Trial& watched() const { return watched_; }
  void set_strategy(StrategyKind strategy) { watched_.strategy = strategy; }
  const ScriptRun& first_run() const { return first_; }
  const std::vector<RankJournal>& journals() const { return *first_.run.journals; }
  bool has_ranks() const { return journals().size() > 1; }
  std::filesystem::path first_folder() const { return shared_->runs / std::to_string(first_number_); }

  // Runs the trial for `updates` past update `from`, where it has saved, and leaves its files in the fence.
  TrialRun run_past_save(const Trial& trial, int from, int updates);
  // Starts it on those files, with more arguments.
  TrialRun restart(const Trial& trial, const std::vector<std::string>& words, int updates);

  int nodes() const { return script_.nodes; }

  // Whether it gets past its failure with the GPUs alone, and none of the hooks that watch it.
  bool succeeds_unwatched();

  // Later runs read these files in place of the user's. They still get the first run's rows and weights.
  void use_source(PatchedFiles patched);
  // And this one in place of the file at `site`.
  void use_copy(const Location& site, const std::string& copy);
  const PatchedFiles& source() const { return patched_; }
  const ScriptSettings& settings() const { return settings_; }

  // From now on every trial starts the script, and leaves its files in the fence.
  void stop_forking() { snapshots_.turn_off(); }

  // Around whatever else runs the script's code. What is written inside is thrown away.
  const Fence& fence();

 private:
  struct Shared {
    TemporaryFolder runs;
    int count = 0;
    std::optional<Fence> fence;
    std::map<Devices, ScriptForkServer> forks;
  };

  ScriptRunner(Cluster& cluster, Script script, ScriptSettings settings, std::shared_ptr<Shared> shared);
  void note_first_run();

  TrialRun run_trial(const Trial& trial, const std::vector<int>& cards, const RecordOptions& recording) override;
  Reply ask_experiment(Request request) override;
  WorkerPool& computing_pool() override { return computing_; }

  bool is_reference(const Trial& trial) const;
  bool on_one_gpu(const Trial& trial) const;
  int ranks_of_reference(const Trial& trial) const;
  Script script_for(const Trial& trial) const;
  RunSettings settings_for(const Trial& trial) const;
  ScriptStart start_of(const Trial& trial) const { return {script_for(trial), trial, settings_for(trial)}; }
  ScriptRun run_in(const Fence& fence, const Request& request, ScriptStart start, const Descriptor& samples = {});
  std::optional<ScriptRun> run_in_forks(Snapshots::Snapshot& snapshot, const Request& request, ScriptStart start,
                                        const Descriptor& samples);
  void start_fork_servers(const Trial& trial);
  ScriptRun rerun(const Request& request, const Trial& trial, const Descriptor& samples = {});

  Script script_;
  ScriptSettings settings_;
  std::shared_ptr<Shared> shared_;
  PatchedFiles patched_;
  int first_number_;
  std::filesystem::path store_;     // what the first run leaves for the others
  bool needs_all_gpus_ = false;     // it will not start unless it sees them, even as one rank
  bool writes_real_files_ = false;  // so nothing is pretended
  double first_seconds_ = 0;
  double skip_seconds_ = budget::kSkipSeconds;
  Trial watched_;
  ScriptRun first_;
  WorkerPool computing_;
  std::list<std::pair<Trial, TrialRun>> recent_;
  Snapshots snapshots_;
};

// The trial with the first `count` of the updates that it computes.
Trial with_steps(Trial trial, int count);
// The same run of the script, with one GPU and no wrapper.
Trial with_one_gpu(Trial trial);

}  // namespace dpcheck
