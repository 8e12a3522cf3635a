#include "supervisor/workers/trial_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

namespace dpcheck {
namespace {

std::atomic<int> last_key = 0;
std::atomic<int> trials_begun = 0;

// An error of its own comes before a mismatch, and that before the failure of a rank that only stood by.
int blame(const Failure& failure) {
  return failure.kind == Failure::Kind::bystander ? 0 : failure.kind == Failure::Kind::collective ? 1 : 2;
}

}  // namespace

std::vector<Event> TrialRun::events(Event::Kind kind) const {
  std::vector<Event> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    for (Event event : ranks[rank].events) {
      if (ranks.size() > 1) event.replica = rank;
      if (event.kind == kind) found.push_back(std::move(event));
    }
  }
  return found;
}

std::vector<CallSummary> TrialRun::calls() const {
  std::vector<CallSummary> all;
  for (size_t step = 0; !ranks.empty() && step < ranks[0].steps.size(); ++step)
    std::ranges::copy(ranks[0].steps[step].calls, std::back_inserter(all));
  return all;
}

void TrialRun::add(Observation seen, Descriptor record) {
  if (seen.failure && (!failure || blame(*seen.failure) > blame(*failure))) failure = seen.failure;
  ranks.push_back(std::move(seen));
  records.push_back(std::move(record));
}

bool TrialRun::any(bool Observation::* trait) const { return std::ranges::any_of(ranks, trait); }

CardMemory TrialRun::fullest_card() const {
  CardMemory fullest;
  for (const Observation& rank : ranks) {
    if (rank.card.total > 0 && (fullest.total == 0 || rank.card.room() < fullest.room())) fullest = rank.card;
  }
  return fullest;
}

int count_trials() { return trials_begun; }
void add_to_count_of_trials() { ++trials_begun; }

Runtime runtime_for(const Source& source, bool virtual_gpus) {
  using Kind = Source::Kind;
  if (source.kind == Kind::program) return {Runtime::Language::program, virtual_gpus, true, source.arguments};
  const bool is_python = source.kind == Kind::python || source.kind == Kind::pickled || source.kind == Kind::captured;
  return {is_python ? Runtime::Language::python : Runtime::Language::cpp, virtual_gpus, true, source.arguments};
}

TrialRunner::TrialRunner(Cluster& cluster, WorkerPools& shared, Load load, int gpus_present,
                         std::optional<double> timeout)
    : cluster_(cluster),
      pools_(load.source.kind == Source::Kind::builtin ? shared : own_),
      load_(std::move(load)),
      key_(++last_key),
      gpus_present_(gpus_present),
      timeout_(timeout) {
  loaded_pool(Devices::cpu, false, 1);
  load_.scan = false;
}

TrialRunner::TrialRunner(Cluster& cluster, Description description, int gpus_present, int64_t gpu_memory)
    : cluster_(cluster),
      pools_(own_),
      load_{.gpu_memory = gpu_memory},
      key_(++last_key),
      gpus_present_(gpus_present),
      description_(std::move(description)) {}

void TrialRunner::release_exclusive_gpus(std::optional<std::pair<Devices, bool>> but) {
  for (auto& [kind, pool] : pools_) {
    const auto& [runtime, devices, ranks] = kind;
    if (cluster_.has_exclusive_gpus && is_real(devices) && but != std::pair(devices, ranks)) pool.shut_down();
  }
}

WorkerPool& TrialRunner::pool_for(Devices devices, bool ranks) {
  // The CPU's trials run beside virtual GPUs, so that a model which names a GPU finds one.
  if (devices == Devices::cpu) devices = Devices::virtual_gpu;
  const Runtime runtime = runtime_for(load_.source, devices == Devices::virtual_gpu);
  if (is_real(devices)) release_exclusive_gpus(std::pair(devices, ranks));
  return pools_.try_emplace({runtime, devices, ranks}, cluster_, runtime).first->second;
}

WorkerPool& TrialRunner::loaded_pool(Devices devices, bool ranks, int size) {
  WorkerPool& pool = pool_for(devices, ranks);
  for (const auto& [rank, loaded] : pool.load_scenario(size, key_, load_)) {
    if (description_.batches.empty()) description_ = loaded;
    const std::string& host = cluster_.host_of(rank);
    if (loaded.torch_version != description_.torch_version) {
      throw CannotCheck(fmt::format("host {} has torch {}, and host {} has {}", host, loaded.torch_version,
                                    cluster_.host_of(0), description_.torch_version));
    }
    if (loaded.digest != description_.digest) {
      throw CannotCheck(
          host != cluster_.host_of(0)
              ? fmt::format("host {} has another scenario file than host {}, or makes other batches from the same seed",
                            host, cluster_.host_of(0))
              : "two workers made different batches from the same seed: `batches` draws from a generator that dpcheck "
                "does not seed, or the file has changed meanwhile");
    }
  }
  return pool;
}

// Ranks rotate among the GPUs that their own host gives to the trial.
int TrialRunner::card_of(const Trial& trial, int shard) const {
  int places = 0;
  for (int other = 0; other < trial.gpus; ++other)
    places += !trial.has_ranks() || cluster_.host_of(other) == cluster_.host_of(shard) ? 1 : 0;
  const int place = trial.has_ranks() ? cluster_.local_rank(shard) : shard;
  return device_index(trial.devices, (place + trial.rotation) % std::max(places, 1), gpus_present_);
}

RankPlacement TrialRunner::placement(WorkerPool& pool, const Trial& trial, int rank, int world) {
  RankPlacement placement = pool.placement(rank, world);
  const bool replicas = trial.has_replicas();
  const int count = trial.devices == Devices::cpu ? 0 : replicas ? trial.gpus : 1;
  for (int i = 0; i < count; ++i) placement.device_indices.push_back(card_of(trial, replicas ? i : rank));
  placement.sharers = std::max(1, cluster_.scenarios_at_work.load());
  placement.moves_weights = moves_weights_;
  return placement;
}

std::chrono::duration<double> TrialRunner::deadline(const Trial& trial) const {
  // CUDA, cuDNN and NCCL load during a worker's first trial.
  const double start_up = is_real(trial.devices) ? 90 : 30;
  return std::chrono::duration<double>(timeout_.value_or(start_up + (20 + trial.gpus) * reference_seconds_));
}

Reply TrialRunner::ask_experiment(Request request) {
  return std::visit(
      [&]<class Question>(Question& question) -> Reply {
        if constexpr (requires { question.trial; }) {
          WorkerPool& pool = loaded_pool(question.trial.devices, false, 1);
          question.placement = placement(pool, question.trial, 0, 1);
          return pool.ask({question}, {}, {deadline(question.trial), std::chrono::minutes(20)})[0].reply;
        }
        throw CannotCheck("this request has no trial");
      },
      request);
}

TrialRun TrialRunner::run_trial(const Trial& trial, const std::vector<int>& cards, const RecordOptions& recording) {
  const int world = trial.has_ranks() ? trial.gpus : 1;
  std::vector<int> bound;
  for (int rank = 0; trial.has_ranks() && is_real(trial.devices) && rank < world; ++rank)
    bound.push_back(cards.empty() ? card_of(trial, rank) : cards.at(rank));
  pool_for(trial.devices, trial.has_ranks()).refresh(bound);
  WorkerPool& pool = loaded_pool(trial.devices, trial.has_ranks(), world);
  std::vector<Request> requests;
  requests.reserve(world);
  for (int rank = 0; rank < world; ++rank) {
    RankPlacement placed = placement(pool, trial, rank, world);
    if (!cards.empty()) placed.device_indices = trial.has_ranks() ? std::vector{cards.at(rank)} : cards;
    requests.emplace_back(Run{trial, placed, recording.small_outputs_only, folds_gradients});
  }

  const bool is_reference = trial.wrapping == Wrapping::whole && !is_real(trial.devices);
  const std::chrono::duration<double> while_busy(is_reference ? timeout_.value_or(3600) : 0);
  TrialRun run;
  try {
    for (Response& answered : pool.ask(requests, recording.reference, {deadline(trial), while_busy})) {
      run.add(std::get<Observation>(std::move(answered.reply)), answered.record);
      const Observation& seen = run.ranks.back();
      if (is_reference || (trial.wrapping == Wrapping::whole && trial.precision == Precision::float64))
        reference_seconds_ = std::max(reference_seconds_, seen.seconds);
    }
  } catch (const WorkerLost& lost) {
    if (lost.killed) throw;
    run.failure = lost.failure;
    ran_short_ = ran_short_ || is_real(trial.devices);
  }
  if (run.any(&Observation::worker_ruined)) pool.shut_down();
  if (run.any(&Observation::lost_weights) && !std::exchange(moves_weights_, true))
    return run_trial(trial, cards, recording);
  if (run.failure && run.failure->kind == Failure::Kind::out_of_memory && is_real(trial.devices)) ran_short_ = true;
  if (run.failure && run.failure->kind == Failure::Kind::unsupported) {
    throw CannotCheck("virtual GPUs cannot run this model, because it uses " + run.failure->message +
                      "; use real GPUs");
  }
  if (run.failure && run.failure->kind == Failure::Kind::too_slow) {
    throw CannotCheck(
        "the reference was still computing when its time was up: give it a longer --timeout, or smaller batches");
  }
  return run;
}

TrialRun TrialRunner::run_once(const Trial& trial, const std::vector<int>& cards, const RecordOptions& recording) {
  if (!description().is_script) add_to_count_of_trials();  // a script's runner has many of them kept
  return run_trial(trial, cards, recording);
}

TrialRun TrialRunner::run(const Trial& trial, const RecordOptions& recording) {
  TrialRun run = run_instead ? run_instead(trial) : run_once(trial, {}, recording);
  // Ranks may have seeds of their own, since DDP copies rank 0's weights. Those must be the same in every trial.
  const auto is_unlike = [&](const Observation& rank) { return rank.weights_digest != run.ranks[0].weights_digest; };
  if (!run.failure && !weights_repeat_ && std::ranges::any_of(run.ranks, is_unlike)) {
    const TrialRun again = run_once(trial, {}, recording);
    if (!again.ranks.empty() && is_unlike(again.ranks[0]))
      throw CannotCheck(
          "the same seed gives different weights each time: `model` draws from a generator that dpcheck does not seed");
    weights_repeat_ = true;
  }
  return run;
}

}  // namespace dpcheck
