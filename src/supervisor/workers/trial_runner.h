// One scenario's workers: runs its trials wherever they belong, and turns a lost worker into a trial's failure.
#pragma once

#include "supervisor/input/rank_journal.h"
#include "supervisor/workers/worker_pool.h"

namespace dpcheck {

struct TrialRun {
  std::vector<Observation> ranks;  // one, unless the trial has ranks; none if a worker was lost
  std::vector<Descriptor> records;
  std::optional<Failure> failure;  // of the rank that failed of its own accord, if there is one
  std::shared_ptr<const std::vector<RankJournal>> journals;  // of a script, by rank

  // Adds the next rank.
  void add(Observation seen, Descriptor record);
  std::vector<Event> events(Event::Kind kind) const;
  std::vector<CallSummary> calls() const;  // of the first rank, in all steps
  bool any(bool Observation::* trait) const;
  CardMemory fullest_card() const;  // of the real ones that it used
};

// What lets a large model's run keep little: see Run.
struct RecordOptions {
  std::vector<Descriptor> reference;  // its first record, if any
  bool small_outputs_only = false;
};

// By their kind, their devices, and whether they are ranks.
using WorkerPools = std::map<std::tuple<Runtime, Devices, bool>, WorkerPool>;

// In this process so far.
int count_trials();
void add_to_count_of_trials();

Runtime runtime_for(const Source& source, bool virtual_gpus);

class TrialRunner {
 public:
  // Built-in models use `shared`, from one scenario to the next. Anything else is user code, and gets fresh workers.
  TrialRunner(Cluster& cluster, WorkerPools& shared, Load load, int gpus_present, std::optional<double> timeout);
  TrialRunner(const TrialRunner&) = delete;
  TrialRunner& operator=(const TrialRunner&) = delete;
  virtual ~TrialRunner() = default;

  const Description& description() const { return description_; }

  Cluster& cluster() const { return cluster_; }
  int gpus_present() const { return gpus_present_; }
  int64_t gpu_memory() const { return load_.gpu_memory; }

  TrialRun run(const Trial& trial, const RecordOptions& recording = {});

  // Without `run_instead`. `cards`, if given, has the GPU of each replica or rank.
  TrialRun run_once(const Trial& trial, const std::vector<int>& cards = {}, const RecordOptions& recording = {});

  // Set before any run that is compared. See engine/tensors/fold.h.
  bool folds_gradients = false;

  // If set, it runs trials in place of run_once().
  std::function<TrialRun(const Trial&)> run_instead;

  // The distinct GPUs of this host that the trial can use.
  int count_cards(const Trial& trial) const {
    return is_real(trial.devices) ? std::min(trial.gpus, gpus_present_) : trial.gpus;
  }
  bool one_host() const { return cluster_.one_host(); }

  // In exclusive-process mode an idle worker would lock others out, so those on real GPUs are ended.
  void release_exclusive_gpus(std::optional<std::pair<Devices, bool>> but = std::nullopt);

  // A request that runs on one device, as `request.trial` says.
  template <class Question>
  typename Question::Answer experiment(const Question& request) {
    return std::get<typename Question::Answer>(ask_experiment(request));
  }
  // A request that only computes on records or batches.
  template <class Question>
  typename Question::Answer compute(const Question& request, const std::vector<Descriptor>& records,
                                    Descriptor* made = nullptr) {
    Response answered = computing_pool().ask({request}, records, {std::chrono::minutes(10)})[0];
    if (made != nullptr) *made = answered.record;
    return std::get<typename Question::Answer>(std::move(answered.reply));
  }

  // Of the slowest trial on one device so far.
  double reference_seconds() const { return reference_seconds_; }

  // Whether a trial may have failed for want of memory that another scenario had.
  bool ran_short() const { return ran_short_; }

 protected:
  // For trials that no worker runs.
  TrialRunner(Cluster& cluster, Description description, int gpus_present, int64_t gpu_memory);

  virtual TrialRun run_trial(const Trial& trial, const std::vector<int>& cards, const RecordOptions& recording);
  virtual Reply ask_experiment(Request request);
  virtual WorkerPool& computing_pool() { return loaded_pool(Devices::cpu, false, 1); }

 private:
  WorkerPool& pool_for(Devices devices, bool ranks);
  WorkerPool& loaded_pool(Devices devices, bool ranks, int size);
  RankPlacement placement(WorkerPool& pool, const Trial& trial, int rank, int world);
  int card_of(const Trial& trial, int shard) const;
  std::chrono::duration<double> deadline(const Trial& trial) const;

  Cluster& cluster_;
  WorkerPools own_;
  WorkerPools& pools_;
  Load load_;
  int key_;
  int gpus_present_;
  std::optional<double> timeout_;
  Description description_;
  bool weights_repeat_ = false;
  double reference_seconds_ = 0;
  bool moves_weights_ = false;
  bool ran_short_ = false;
};

}  // namespace dpcheck
