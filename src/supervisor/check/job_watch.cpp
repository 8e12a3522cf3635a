#include "supervisor/check/job_watch.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "os/fence/refusal.h"
#include "supervisor/check/coverage.h"
#include "supervisor/check/script_command.h"
#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/judge/wording.h"
#include "supervisor/watch/job.h"
#include "supervisor/watch/meeting.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

// Unless devices are chosen, nothing asks for the GPUs before the job does. A program runs as it is named.
Script plan_job(const ScriptCall& call, Options options, bool has_devices, const std::vector<Gpu>& gpus) {
  if (!has_devices) options.devices = Devices::virtual_gpu;
  Script script = plan_script(call, options, static_cast<int>(gpus.size()));
  if (!has_devices) script.devices = Devices::real;
  const std::string& first = call.words.front();
  if (!first.starts_with('-') && !first.ends_with(".py") && script.launcher == Launcher::Kind::none)
    script.command = call.words;
  script.observer = "watch";
  return script;
}

void follow(Job& job, const Meeting* meeting, Supervision* supervision, WatchResult& result, std::string& trouble) {
  for (double next = 0; job.runs(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    if (monotonic_seconds() < next || meeting == nullptr) continue;
    next = monotonic_seconds() + 1;
    try {
      if (supervision != nullptr && meeting->failure() != 0 && supervision->has_one_group()) meeting->end_all();
      if (meeting->must_end()) job.end();
      if (supervision == nullptr || result.was_ended || job.status() != 0 || !trouble.empty()) continue;
      result.was_ended = supervision->look();
    } catch (const std::exception& error) {
      trouble = error.what();
    }
    if (result.was_ended) job.end();
  }
  result.job_status = job.status();
}

// If all ranks' losses fail in one update, the training has diverged, or one has passed its fault on.
const WatchedRank* find_bad_loss(const JobRanks& ranks) {
  const WatchedRank* first = nullptr;
  for (const WatchedRank* rank : ranks) {
    if (!rank->losses.empty() && (first == nullptr || rank->losses[0].backwards < first->losses[0].backwards))
      first = rank;
  }
  return first;
}

struct Suspicion {
  Cause cause;
  std::function<void(Reruns&, Cause&)> explain;
};

// Of several things that went wrong, the one that the others may follow from.
std::optional<Suspicion> suspect(const Supervision& seen, int status, int64_t capacity) {
  const JobRanks ranks = seen.ranks.all();
  const WatchedRank* raised = seen.ranks.first_to_raise();
  const WatchedRank* bad_loss = find_bad_loss(ranks);
  const auto of_failure = [=](const WatchedRank* rank, bool is_loss) -> Suspicion {
    return {is_loss ? describe_loss(*rank) : describe_exception(*rank),
            [=](Reruns& reruns, Cause& cause) { explain_failure(reruns, ranks, *rank, is_loss, capacity, cause); }};
  };
  if (seen.hang)
    return Suspicion{{*seen.hang, seen.hang->code == kCollectiveMismatch.name() ? Culprit::code : Culprit::none}};
  if (std::optional<Cause> corruption = describe_corruption(ranks))
    return Suspicion{*corruption, [=](Reruns& reruns, Cause& cause) { explain_corruption(reruns, ranks, cause); }};
  if (bad_loss != nullptr && !bad_loss->losses.back().is_finite) return of_failure(bad_loss, true);
  // The other ranks then fail in their collectives, or are ended by the launcher, whose pulses go on for longer.
  const WatchedRank* lost = status != 0 ? find_lost(ranks) : nullptr;
  if (lost != nullptr && (raised == nullptr || lost->pulse.time < raised->raised_at()))
    return Suspicion{describe_lost_rank(*lost, status),
                     [=](Reruns& reruns, Cause& cause) { explain_by_machine(reruns, ranks, cause); }};
  if (std::optional<Finding> parting = raised != nullptr ? find_parting(ranks) : std::nullopt)
    return Suspicion{{*parting, Culprit::code}};
  if (raised != nullptr && status != 0) return of_failure(raised, false);
  return bad_loss != nullptr ? std::optional(Suspicion{describe_loss(*bad_loss)}) : std::nullopt;
}

// It holds the user's data, so only its owner may read it.
std::string save_bundle(const JobRanks& ranks, const fs::path& out, const std::string& name) {
  fs::create_directories(out);
  std::string bundle = out / fmt::format("{}-watch-{:%Y%m%d-%H%M%S}-XXXXXX", name, fmt::gmtime(std::time(nullptr)));
  if (mkdtemp(bundle.data()) == nullptr) throw_system_error("making " + bundle);
  for (const WatchedRank* rank : ranks) {
    for (const HeldEntry& held : rank->held)
      fs::copy_file(held.file, bundle / fs::path(held.file).filename(), fs::copy_options::skip_existing);
  }
  return bundle;
}

void describe_watching(const JobRanks& ranks, ScenarioResult& scenario) {
  const int64_t layers = count_repeated_layers(ranks);
  for (const WatchedRank* rank : ranks) {
    for (const TroubleEntry& trouble : rank->troubles)
      add_once(scenario.not_checked, "a part of the watching failed: " + trouble.message);
    if (rank->outcome() != nullptr) scenario.torch_version = rank->outcome()->torch;
  }
  scenario.checks.held(CheckId::run, fmt::format("{} of {}", counted(ranks[0]->pulse.update, "update"),
                                                 counted(std::ssize(ranks), "rank")));
  if (ranks[0]->pulse.world > std::ssize(ranks))
    scenario.not_checked.push_back(
        fmt::format("{} that this dpcheck could not see", counted(ranks[0]->pulse.world - std::ssize(ranks), "rank")));
  if (const int alike = count_alike(ranks); alike > 0 && !find_drift(ranks))
    scenario.checks.held(CheckId::equal_weights, "the ranks' weights were alike in " + counted(alike, "sample"));
  if (layers > 0 && !describe_corruption(ranks))
    scenario.checks.held(CheckId::soak, counted(layers, "layer") + " gave the same bits twice");
}

void judge_job(const ScriptCheck& check, const Options& options, bool has_devices, Supervision& seen, int status,
               const Progress& progress, WatchResult& result) {
  ScenarioResult& scenario = result.results.scenarios.front();
  seen.ranks.read();
  const JobRanks ranks = seen.ranks.all();
  scenario.notes = seen.notes;
  if (ranks.empty())
    return scenario.doubts.emplace_back("no process of the job trained with torch, so nothing was watched"), void();
  describe_watching(ranks, scenario);
  // Ranks that are told to end fail in many ways.
  std::optional<Suspicion> suspicion = suspect(seen, Job::was_signalled() ? 0 : status, options.gpu_memory);
  Script script = plan_job(check.call, options, has_devices, result.results.gpus);
  if (suspicion && suspicion->explain && !Job::was_signalled()) {
    Cause& cause = suspicion->cause;
    std::string bundle;
    try {
      if (std::ranges::any_of(ranks, [](const WatchedRank* rank) { return !rank->held.empty(); }))
        bundle = save_bundle(ranks, check.out, scenario.file.name);
      catch_interrupts();
      Cluster cluster;
      std::vector<Gpu>& gpus = result.results.gpus;
      if (!has_devices) gpus = find_gpus(cluster, kAllGpus);
      // Under a launcher, all its ranks are started here.
      ScriptCall call = check.call;
      if (find_launcher().world > 1) call.processes = find_launcher().world;
      const bool is_cramped = !gpus.empty() && call.processes > std::ssize(gpus);
      Script again = plan_job(call, options, has_devices || is_cramped, gpus);
      if (!has_devices && !is_cramped && call.gpus == 0 && call.processes == 0)
        again.gpus = std::max<int>(static_cast<int>(gpus.size()), 1);
      Reruns reruns(again, gpus, cluster, fs::absolute(check.out), check.allowed, progress);
      suspicion->explain(reruns, cause);
    } catch (const Interrupted&) {
      cause.finding.evidence.emplace_back("the search for its cause was interrupted");
    } catch (const std::exception& error) {
      cause.finding.evidence.push_back("the search for its cause ended early: " + first_line(error.what()));
    }
    cause.finding.bundle = bundle;
  }
  if (suspicion) add_cause(suspicion->cause, script, ranks, options, scenario);
  if (suspicion) result.blame = suspicion->cause.blame;
  if (seen.filling && !(suspicion && suspicion->cause.finding.code == seen.filling->code))
    add_cause({*seen.filling}, script, ranks, options, scenario);
}

}  // namespace

void add_cause(Cause cause, const Script& script, const JobRanks& ranks, const Options& options,
               ScenarioResult& scenario) {
  Finding& finding = cause.finding;
  const int gpus = static_cast<int>(ranks.size());
  finding.trial = {.strategy = StrategyKind::ddp,
                   .wrapping = gpus > 1 ? Wrapping::wrapper : Wrapping::whole,
                   .devices = script.devices,
                   .gpus = gpus};
  finding.of_script = true;
  finding.weigh(options.accept);
  scenario.add(finding);
}

int WatchResult::exit_status() const {
  if (was_ended) return 1;
  return job_status != 0 ? job_status : !results.scenarios.empty() && results.scenarios[0].status() == 1 ? 1 : 0;
}

void watch_job(const ScriptCheck& check, const Options& options, bool has_devices, const Announcer& announcer,
               const Progress& progress, WatchResult& result) {
  const double began = monotonic_seconds();
  ScenarioResult scenario{file_of(check.call)};
  scenario.fail_on_warnings = options.fail_on_warnings;
  Cluster cluster;
  if (has_devices && options.devices != Devices::virtual_gpu)
    result.results.gpus = find_gpus(cluster, gpus_wanted(check.call));
  Script script = plan_job(check.call, options, has_devices, result.results.gpus);
  script.visible_gpus = cluster.visible_gpus(0);
  std::optional<Meeting> meeting;
  std::string trouble;
  try {
    script.folder = meeting.emplace(find_launcher(), check.out).own_folder();
    prepare_watch(script.folder, {});
  } catch (const std::exception& error) {
    meeting.reset();
    std::tie(script.folder, script.observer, trouble) = std::tuple("", "", error.what());
    announcer.say("the job runs unwatched: " + trouble);
  }
  std::optional<Supervision> seen;
  if (meeting && meeting->judges()) seen.emplace(meeting->folder(), options.gpu_memory, options.timeout, announcer);
  Job job(script);
  follow(job, meeting ? &*meeting : nullptr, seen ? &*seen : nullptr, result, trouble);
  if (meeting) meeting->leave(result.exit_status());
  if (seen && result.exit_status() != 0 && seen->has_one_group()) meeting->end_all();
  if (meeting) meeting->wait_for_others();
  if (meeting && !seen) return;
  ScenarioResult& judged = result.results.scenarios.emplace_back(std::move(scenario));
  try {
    if (seen && trouble.empty())
      judge_job(check, options, has_devices, *seen,
                std::max(meeting->failure(), result.job_status == 128 + SIGTERM ? 0 : result.job_status), progress,
                result);
  } catch (const std::exception& error) {
    trouble = error.what();
  }
  if (!trouble.empty()) judged.doubts.push_back("dpcheck could not watch the job to its end: " + trouble);
  judged.checks.skip_the_rest("`watch` does not make this check");
  judged.seconds = monotonic_seconds() - began;
}

}  // namespace dpcheck
