#include "supervisor/workers/script_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <thread>

#include "os/cpu_time.h"
#include "protocol/wire.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_hosts.h"
#include "supervisor/workers/trace.h"

namespace dpcheck {
namespace {

constexpr int kWatchedUpdates = 256;  // at most: see _live/pace.py
constexpr int kUpdatesWithRealFiles = 72;
constexpr size_t kRecentRuns = 3;

// The script runs in its own folder, and the reports go where the user is.
class WorkingFolder {
 public:
  explicit WorkingFolder(const std::filesystem::path& folder) { std::filesystem::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    std::filesystem::current_path(before_, ignored);
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
};

void put_file(const std::filesystem::path& path, const std::string& content) {
  if (!(std::ofstream(path) << content << std::flush)) throw CannotCheck(path.string() + " cannot be written to");
}

// Forks end once their folder of states has gone. The next run may need their ports.
void end_forks(const std::filesystem::path& states) {
  const std::vector<std::filesystem::path> processes(std::filesystem::directory_iterator(states), {});
  std::filesystem::rename(states, states.parent_path() / "ended");
  const auto lives = [](const std::filesystem::path& file) {
    std::error_code has_ended;
    return std::filesystem::exists("/proc" / file.filename() / "exe", has_ended);
  };
  for (int tries = 0; tries < 1000 && std::ranges::any_of(processes, lives); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

Trial with_steps(Trial trial, int count) {
  while (std::ssize(trial.batches) < count)
    trial.batches.push_back({trial.batches.empty() ? 0 : trial.batches.back().index + 1});
  trial.batches.resize(count);
  return trial;
}

Trial with_one_gpu(Trial trial) {
  std::tie(trial.wrapping, trial.gpus) = std::pair(Wrapping::whole, 1);
  return trial;
}

ScriptRunner::ScriptRunner(Cluster& cluster, Script script, ScriptSettings settings)
    : ScriptRunner(cluster, std::move(script), std::move(settings), std::make_shared<Shared>()) {}

std::unique_ptr<ScriptRunner> ScriptRunner::start_afresh() const {
  return std::unique_ptr<ScriptRunner>(new ScriptRunner(cluster(), script_, settings_, shared_));
}

ScriptRunner::ScriptRunner(Cluster& cluster, Script script, ScriptSettings settings, std::shared_ptr<Shared> shared)
    : TrialRunner(cluster, {.has_wrap = true, .has_collate = true, .is_script = true}, script.gpus_present,
                  script.gpu_memory),
      script_(std::move(script)),
      settings_(std::move(settings)),
      shared_(std::move(shared)),
      first_number_(shared_->count),
      store_(shared_->runs / ("store-" + std::to_string(first_number_))),
      watched_(with_steps(
          {.wrapping = Wrapping::wrapper, .devices = script_.devices, .gpus = script_.gpus, .probes = {Probe::watch}},
          std::max(kWatchedUpdates, settings_.steps))),
      computing_(cluster, runtime_for({}, true)) {
  script_.visible_gpus = cluster.visible_gpus(0);
  if (script_.other_hosts != nullptr) snapshots_.turn_off();
  std::filesystem::create_directories(store_ / "agreed");
  first_.run.journals = std::make_shared<std::vector<RankJournal>>();
}

const ScriptRun& ScriptRunner::watch(FileChanges& files, std::vector<RefusedSend>& refused) {
  const WorkingFolder there(settings_.working_folder);
  Fence own(settings_.out, settings_.name, settings_.allowed);
  own.open(shared_->runs.path());
  // What a script makes while it skips ahead must not reach the files that it may really change.
  writes_real_files_ = !settings_.allowed.files.empty();
  if (writes_real_files_)
    watched_.feed.course = {false, kWatchedUpdates, std::max(kUpdatesWithRealFiles, settings_.steps)};
  const auto began = std::chrono::steady_clock::now();
  try {
    first_ = run_in(own, Run{watched_}, start_of(watched_));
  } catch (...) {
    refused = own.refused_sends();
    files = own.keep_changes(!interrupted(), false,
                             store_ / "pretends");  // a download that was cut short must not reach a cache
    throw;
  }
  refused = own.refused_sends();
  files = own.keep_changes(true, !first_.run.failure, store_ / "pretends");
  first_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  script_.longest = script_.timeout.value_or(0) + 120 + 20 * first_seconds_;
  note_first_run();
  if (writes_real_files_ && !first_.run.failure && !journals().empty() && !journals()[0].ended_by_itself()) {
    writes_real_files_ = std::ranges::count(settings_.allowed.files, "/") > 0;
    if (!writes_real_files_) watch_again({});
  }
  return first_;
}

// Not as a fork, in which the ranks would share the seeds of Python's hashes and of its generators.
const ScriptRun& ScriptRunner::watch_unseen() {
  const WorkingFolder there(settings_.working_folder);
  script_.fork_server.clear();
  script_.is_unseen = true;
  fence().reset();
  first_ = run_in(fence(), Run{watched_}, start_of(watched_));
  note_first_run();
  return first_;
}

// Later runs skip and stop where the first one did.
void ScriptRunner::note_first_run() {
  if (journals().empty()) return;
  const RankJournal& seen = *std::ranges::max_element(journals(), {}, &RankJournal::all_updates);
  const int steps = static_cast<int>(watched_.batches.size());
  watched_.batches.clear();
  for (const UpdateEntry& update : seen.updates) watched_.batches.push_back({update.update});
  watched_.batches.push_back({seen.all_updates()});
  watched_ = with_steps(watched_, std::max(steps, static_cast<int>(watched_.batches.size())));
  Course& course = watched_.feed.course;
  course.whole_epochs_until = seen.course().whole_epochs_until;
  for (const RankJournal& rank : journals()) {
    if (!rank.course().obstacle.empty()) course.skips_ahead = false;
    if (rank.course().is_out_of_time) course.last_update = rank.all_updates();
  }
  if (has_ranks()) std::tie(watched_.strategy, watched_.gpus) = std::pair(StrategyKind::ddp, journals().size());
  for (const WrapperEntry& wrapper : journals().size() == 1 ? journals()[0].wrappers : std::vector<WrapperEntry>()) {
    if (!wrapper.is_ddp && wrapper.gpus > 1) watched_.gpus = wrapper.gpus;
  }
}

void ScriptRunner::watch_again(const Feed& feed) {
  const WorkingFolder there(settings_.working_folder);
  std::filesystem::remove_all(store_);
  std::filesystem::create_directories(store_ / "agreed");
  snapshots_.clear();
  recent_.clear();
  watched_.batches.clear();
  watched_ = with_steps(watched_, std::max(kWatchedUpdates, settings_.steps));
  watched_.feed = feed;
  first_number_ = shared_->count;
  script_.fork_server.clear();  // the ranks must hash as they would
  script_.is_unseen = true;
  fence().reset();
  first_ = run_in(fence(), Run{watched_}, start_of(watched_));
  if (journals().empty())
    throw CannotCheck("the script ends before its model when it is run again: " +
                      first_.run.failure.value_or(Failure()).message);
  note_first_run();
}

bool ScriptRunner::succeeds_unwatched() {
  const WorkingFolder there(settings_.working_folder);
  if (script_.other_hosts != nullptr) return false;
  Script script = script_;
  script.folder.clear();
  script.fork_server.clear();
  std::tie(script.is_unseen, script.longest) = std::pair(true, 10 + 2 * first_seconds_);
  fence().reset();
  const ScriptEnding ending = run_script(script, &fence());
  if (interrupted()) throw Interrupted();
  // It would have met a failure of the first update by now, unless its batches were cut down.
  const bool is_early = first_.run.failure && first_.run.failure->step <= 0 && !journals().empty() &&
                        journals()[0].cuts.empty() && journals()[0].filled.empty();
  return ending.status == 0 && (!ending.stalled || is_early);
}

const Fence& ScriptRunner::fence() {
  if (!shared_->fence) {
    // What may really be changed has been changed once, and that is enough.
    Permissions allowed = settings_.allowed;
    std::erase_if(allowed.files,
                  [](const std::string& path) { return std::filesystem::path(path).lexically_normal() != "/"; });
    shared_->fence.emplace(settings_.out, settings_.name, allowed).open(shared_->runs.path());
  }
  shared_->fence->patched = patched_;
  return *shared_->fence;
}

void ScriptRunner::use_source(PatchedFiles patched) {
  patched_ = std::move(patched);
  recent_.clear();
  snapshots_.clear();
}

void ScriptRunner::use_copy(const Location& site, const std::string& copy) {
  PatchedFiles after = patched_;
  after[std::filesystem::weakly_canonical(settings_.working_folder / site.file)] = copy;
  use_source(after);
}

// A search runs on one GPU and splits the calls itself, so it is started as a reference.
bool ScriptRunner::is_reference(const Trial& trial) const {
  return trial.wrapping == Wrapping::whole || (has_ranks() && !trial.has_ranks());
}

bool ScriptRunner::on_one_gpu(const Trial& trial) const { return ranks_of_reference(trial) == 1; }

// 0 if it is none.
int ScriptRunner::ranks_of_reference(const Trial& trial) const {
  return is_reference(trial) ? trial.feed.reference_ranks : 0;
}

// A failure of real GPUs may be studied on virtual ones. Each kind has a fork server of its own.
Script ScriptRunner::script_for(const Trial& trial) const {
  Script script = script_;
  if (trial.devices == Devices::virtual_gpu) script.devices = trial.devices;
  if (!script.fork_server.empty()) script.fork_server += "-" + to_string(script.devices);
  const int ranks = ranks_of_reference(trial);
  if (trial.has(repair::kAllGpus)) script.gpus *= script.nodes;
  script.shares_folders = trial.has(repair::kSharedFolders);
  // Any other count of ranks lies on the first node.
  if (ranks > 0 && (ranks != std::ssize(journals()) || script.nodes == 1)) {
    std::tie(script.nodes, script.other_hosts, script.first_address) = std::tuple(1, nullptr, "127.0.0.1");
    if (script.processes > 0) script.processes = ranks;
    if (script.count_word) script.command.at(*script.count_word) = std::to_string(ranks);
    if (ranks > 1) script.gpus = ranks;
  }
  if (ranks == 1) std::ranges::copy(settings_.one_gpu_words, std::back_inserter(script.command));
  if (ranks == 1 && !needs_all_gpus_ && trial.feed.deal != Deal::unsplit) script.gpus = 1;
  // Only a run that is like the user's own has to fit.
  if (ranks > 0 || trial.wrapping == Wrapping::series || trial.precision != Precision::model) script.gpu_memory = 0;
  return script;
}

RunSettings ScriptRunner::settings_for(const Trial& trial) const {
  const Script script = script_for(trial);
  const RankJournal none;
  const RankJournal& seen = journals().empty() ? none : journals().front();
  const bool first = shared_->count == first_number_;
  return {.steps = settings_.steps,
          .steps_given = settings_.steps_given,
          .keeps_all_steps = settings_.steps_given || settings_.thorough,
          .seed = settings_.seed,
          .entry = settings_.entry,
          .constructors = settings_.constructors,
          .store = store_,
          .first = first,
          .adds_gpus = script_.gpus_given || script_.devices == Devices::real ? "" : to_string(script_.devices),
          .by_hand = trial.has_ranks() && trial.wrapping == Wrapping::series,
          .nodes = script.nodes,
          .finds_nodes = first && settings_.finds_nodes,
          .finds_gpus = first && settings_.finds_gpus,
          .has_other_hosts = script.other_hosts != nullptr,
          .ranks = std::max(static_cast<int>(journals().size()), 1),
          .trains = first || !seen.backwards.empty() || first_.run.failure,
          .reduces_in_step = std::ranges::any_of(seen.collectives, &CollectiveEntry::in_step),
          .is_large = folds_gradients,
          .split_axis = seen.wrappers.empty() ? 0 : seen.wrappers.front().axis,
          .reference_ranks = ranks_of_reference(trial),
          .deal = trial.feed.deal,
          .deals_variables = trial.feed.deals_variables,
          .own_evaluation = trial.feed.own_evaluation,
          // Real GPUs are fast, and whether a batch fits shows only at its full size.
          .cuts_batches =
              !trial.feed.full_batches && !settings_.thorough && !is_real(script_.devices) && script_.gpu_memory == 0,
          .thins_examples = !trial.feed.full_examples,
          .skips_ahead = trial.feed.course.skips_ahead,
          .whole_epochs_until = trial.feed.course.whole_epochs_until,
          .last_update = trial.feed.course.last_update,
          .skip_seconds = first ? skip_seconds_ : 3 * skip_seconds_,
          .fills_evaluations = !trial.feed.full_batches && !settings_.thorough && !writes_real_files_,
          .many_weights = budget::kManyWeights,
          .batch_work = budget::kBatchWork,
          .few_rows_work = budget::kFewRowsWork,
          .weight_updates = budget::kWatchedWeights,
          .kept_bytes = budget::kKeptBytes};
}

ScriptRun ScriptRunner::run_in(const Fence& fence, const Request& request, ScriptStart start,
                               const Descriptor& samples) {
  auto& [script, trial, settings] = start;
  const bool is_fork = !script.snapshots.empty();
  const bool is_restart = trial.has(Probe::state) && settings.first_of_state == 0;
  add_to_count_of_trials();
  const Trace trace(request, is_fork ? "fork: " : "start: ");
  script.folder = shared_->runs / std::to_string(shared_->count++);
  std::filesystem::create_directories(script.folder / "states");
  if (script.other_hosts != nullptr) {
    Permissions allowed = settings_.allowed;
    allowed.files = fence.layout().open;
    script.other_hosts->next_run = {store_, settings_.out, settings_.name, allowed, settings.first, is_restart};
  }
  if (!settings.first && !is_fork && !is_real(script.devices) && snapshots_.is_on() && !trial.has(Probe::state))
    std::filesystem::create_directory(settings.snapshots = script.folder.string() + "s");
  put_file(script.folder / "request", encode(request));
  put_file(script.folder / "settings.json", to_json(settings));
  if (samples) put_file(script.folder / "samples", read_file(samples));
  if (script.longest) *script.longest += 3 * skip_seconds_;
  ScriptRun read;
  try {
    const ScriptEnding ending = run_script(script, &fence, [&] {
      if (!start.settings.snapshots.empty()) snapshots_.look(start, fence);
    });
    end_forks(script.folder / "states");
    if (interrupted()) throw Interrupted();
    read = read_script_run(script.folder, ending);
  } catch (const std::exception&) {
    if (std::filesystem::exists(script.folder / "states")) end_forks(script.folder / "states");
    if (!settings.snapshots.empty()) std::filesystem::remove_all(settings.snapshots);
    throw;
  }
  if (!settings.first) std::filesystem::remove_all(script.folder);
  if (!is_fork) snapshots_.note_start(read.run);
  if (!settings.snapshots.empty()) snapshots_.adopt(start, read.run, fence);
  return read;
}

// Nothing if that cannot be done.
std::optional<ScriptRun> ScriptRunner::run_in_forks(Snapshots::Snapshot& snapshot, const Request& request,
                                                    ScriptStart start, const Descriptor& samples) {
  for (const SnapshotEntry& rank : snapshot.ranks) start.script.snapshots.push_back(rank.address);
  snapshot.is_whole = false;
  snapshot.files->put_back();
  try {
    ScriptRun forked = run_in(fence(), request, start, samples);
    snapshot.is_whole = snapshot.files->set_aside();
    return forked;
  } catch (const CannotCheck&) {
    return std::nullopt;  // a start will say so too, if it is the script's doing
  }
}

void ScriptRunner::start_fork_servers(const Trial& trial) {
  if (shared_->forks.empty()) cluster().prepare(runtime_for({}, true));
  std::tie(script_.fork_server, script_.folder, script_.is_unseen) =
      std::tuple(shared_->runs / "forks", first_folder(), true);
  const Script wanted = script_for(trial);
  Script server = script_;
  std::tie(server.devices, server.fork_server) = std::tie(wanted.devices, wanted.fork_server);
  if (server.other_hosts != nullptr) server.own_node = 0;
  shared_->forks.try_emplace(server.devices, server, fence(), store_ / "imports");
}

TrialRun ScriptRunner::run_past_save(const Trial& trial, int from, int updates) {
  const WorkingFolder there(settings_.working_folder);
  start_fork_servers(trial);
  ScriptStart start = start_of(trial);
  std::tie(start.settings.first_of_state, start.settings.updates_of_state) = std::pair(from, updates);
  fence().reset();
  return run_in(fence(), Run{trial}, start).run;
}

TrialRun ScriptRunner::restart(const Trial& trial, const std::vector<std::string>& words, int updates) {
  const WorkingFolder there(settings_.working_folder);
  ScriptStart start = start_of(trial);
  start.settings.updates_of_state = updates;
  std::ranges::copy(words, std::back_inserter(start.script.command));
  return run_in(fence(), Run{trial}, start).run;
}

ScriptRun ScriptRunner::rerun(const Request& request, const Trial& trial, const Descriptor& samples) {
  const WorkingFolder there(settings_.working_folder);
  start_fork_servers(trial);
  const ScriptStart start = start_of(trial);
  fence().reset();
  Snapshots::Snapshot* snapshot = snapshots_.find(start);
  if (snapshot == nullptr) return run_in(fence(), request, start, samples);
  const std::optional<ScriptRun> forked = run_in_forks(*snapshot, request, start, samples);
  if (forked && snapshots_.trusts(*snapshot, forked->run)) return *forked;
  // The control for a fork's new failure.
  const Trace trace("the control for a fork: " + (forked ? forked->run.failure.value_or(Failure()).message : ""));
  fence().reset();
  ScriptRun started = run_in(fence(), request, start, samples);
  const auto place_of = [](const TrialRun& run) {
    return run.failure ? std::optional(run.failure->where) : std::nullopt;
  };
  if (!forked || !forked->run.failure || place_of(forked->run) != place_of(started.run)) snapshots_.turn_off();
  return started;
}

TrialRun ScriptRunner::run_trial(const Trial& given, const std::vector<int>& /*cards*/,
                                 const RecordOptions& /*recording*/) {
  Trial trial = given;
  if (!is_reference(trial)) {
    // Ranks that train without a loader get the first run's variables too.
    const bool has_loader =
        !journals().empty() && !journals()[0].batches.empty() && journals()[0].batches[0].backwards == 0;
    trial.feed = {.deals_variables = given.feed.deals_variables && !has_loader,
                  .full_batches = given.feed.full_batches,
                  .full_examples = given.feed.full_examples,
                  .course = given.feed.course};
    std::erase_if(trial.repairs, [](const Repair& one) { return one.is(repair::kMeanOfRanks); });
  }
  if (trial == watched_) return first_.run;
  for (const auto& [earlier, run] : recent_) {
    if (earlier == trial) return run;
  }
  // The ranks' outputs decide nothing where there are gradients, and a large model's logits take gigabytes.
  const Run request{
      .trial = trial, .small_outputs_only = folds_gradients && has_ranks(), .folds_gradients = folds_gradients};
  TrialRun run = rerun(request, trial).run;
  if (on_one_gpu(trial) && script_.processes > 0 && run.journals->empty() && !std::exchange(needs_all_gpus_, true))
    run = rerun(request, trial).run;
  if (run.ranks.empty() && !run.failure) run.failure = Failure{.message = "it ended before any model ran", .step = -1};
  if (!is_reference(trial) && !run.failure && !journals().empty() && run.journals->size() != journals().size())
    throw CannotCheck(fmt::format("dpcheck has started the script again with {} ranks in place of {}",
                                  run.journals->size(), journals().size()));
  // Each of its ranks has all the rows.
  if (is_reference(trial) && run.ranks.size() > 1 && trial.feed.deal != Deal::interleaved) {
    run.ranks.resize(1);
    run.records.resize(1);
  }
  recent_.emplace_front(trial, run);
  if (recent_.size() > kRecentRuns) recent_.pop_back();
  return run;
}

Reply ScriptRunner::ask_experiment(Request request) {
  Reply reply;
  if (const auto* search = std::get_if<SearchPlan>(&request)) {
    reply = rerun(request, search->trial).reply;
    return std::holds_alternative<PlanSearch>(reply) ? reply : PlanSearch();
  }
  auto& divergence = std::get<FindDivergence>(request);
  const Descriptor samples = rerun(request, divergence.trial).record;
  divergence.trial.wrapping = Wrapping::whole;
  if (samples) reply = rerun(request, divergence.trial, samples).reply;
  return std::holds_alternative<Divergence>(reply) ? reply : Divergence();
}

}  // namespace dpcheck
