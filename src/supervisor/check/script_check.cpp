#include "supervisor/check/script_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "supervisor/check/coverage.h"
#include "supervisor/check/script_calls.h"
#include "supervisor/check/script_command.h"
#include "supervisor/check/script_course.h"
#include "supervisor/check/script_memory.h"
#include "supervisor/check/script_patch.h"
#include "supervisor/check/script_rung.h"
#include "supervisor/check/script_soak.h"
#include "supervisor/check/script_stages.h"
#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/input/codes.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/budget.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_hosts.h"

namespace dpcheck {
namespace {

constexpr int kUpdatesCompared = 8;
constexpr double kSecondsToEnd = 2;

std::string describe_meeting(const std::vector<MeetingEntry>& meetings) {
  std::multiset<int> ranks;
  for (const MeetingEntry& meeting : meetings) ranks.insert(meeting.rank);
  const MeetingEntry& first = meetings.front();
  const bool all_came = std::ssize(ranks) >= first.world && std::ranges::adjacent_find(ranks) == ranks.end();
  return fmt::format("the ranks never met: `init_process_group` at {}:{} waits for {}, and {}", first.site.file,
                     first.site.line, counted(first.world, "rank"),
                     all_came
                         ? "they do not reach each other; compare their addresses and ports"
                         : fmt::format("only these came: {}; start as many as it waits for, each with its own number",
                                       fmt::join(ranks, ", ")));
}

std::string describe_no_model(const ScriptRun& first) {
  const std::optional<Failure>& failure = first.run.failure;
  if (!failure) return "the script ended before any model ran, so nothing was checked";
  if (failure->kind != Failure::Kind::hang)
    return "the script failed before any model ran: " + first_line(failure->message);
  return first.meetings.empty() ? "the script stalled before any model ran" : describe_meeting(first.meetings);
}

void describe_loop(const Loop& loop) {
  const RankJournal& seen = loop.ranks()[0];
  if (!seen.finished.empty()) {
    loop.result.torch_version = seen.finished.front().torch;
    note_hidden(seen.finished.front().hidden, loop.result);
    for (const std::string& kernel : seen.finished.front().stand_ins)
      add_once(loop.result.notes, kernel + " cannot run on virtual GPUs, so plain torch code stood in for it");
  }
  const auto is_nan = [](const UpdateEntry& update) {
    return update.loss.ends_with("nan") || update.loss.ends_with("inf");
  };
  if (loop.result.findings.empty() && !seen.updates.empty() && std::ranges::all_of(seen.updates, is_nan))
    loop.result.doubts.emplace_back("in the script's own precision, the loss of every update is NaN or infinite");
}

ScriptSettings settings_of(const ScriptCheck& check, const Options& options, const std::string& name) {
  const ScriptCall& call = check.call;
  ScriptSettings settings{call.steps > 0 ? call.steps : kUpdatesCompared,
                          call.steps > 0,
                          options.seed,
                          call.entry,
                          !check.save_scenario.empty(),
                          call.folder,
                          std::filesystem::absolute(check.out),
                          name,
                          check.allowed,
                          options.thorough,
                          call.one_gpu_words};
  for (std::string& allowed : settings.allowed.files) allowed = std::filesystem::absolute(allowed);
  settings.allowed.reads_kept_files = std::ranges::any_of(call.words, [&](const std::string& word) {
    const size_t out = word.find(std::filesystem::weakly_canonical(settings.out).filename().string() + "/");
    return out != std::string::npos && word.find("-files", out) != std::string::npos;
  });
  return settings;
}

// The control for a failure that no experiment has explained.
void excuse_own_failure(ScriptRunner& runner, ScenarioResult& result) {
  const std::optional<Failure> failure = runner.run(runner.watched()).failure;
  const auto is_vague = [](const Finding& finding) {
    return finding.raised && (finding.code == kUnexplained.name() || finding.code == kFailsOnCpu.name());
  };
  // Without the hooks, one process on a shared card sees one GPU, and may take another path.
  const bool sees_other_gpus = runner.watched().devices == Devices::shared && !runner.has_ranks();
  if (!failure || result.findings.empty() || !std::ranges::all_of(result.findings, is_vague) || sees_other_gpus ||
      !runner.succeeds_unwatched())
    return;
  result.findings.clear();
  result.batches.clear();
  result.blocked.clear();
  result.runs.clear();
  result.doubts.push_back(fmt::format(
      "the script fails while dpcheck watches it, and not by itself, which may be a fault of dpcheck's: {}\n{}",
      first_line(failure->message), failure->traceback));
}

void check_after_first_run(const ScriptCheck& check, const Options& options, const Progress& progress,
                           ScriptRunner& runner, const ScriptRun& first, ScenarioResult& result) {
  const ScriptCall& call = check.call;
  progress(describe_stage(ScriptStage::loop));
  undo_harmful_skipping(runner, result);
  const std::filesystem::path examined = runner.first_folder();
  undo_harmful_cutting(runner, result);
  const Reach reach = look_further(runner, check.budget);
  if (runner.first_folder() != examined) undo_harmful_skipping(runner, result);
  describe_course(runner, reach, result);

  Loop loop{runner, result, options.accept};
  if (first.refused_at) {
    loop.not_checked(fmt::format("what follows {}:{}, where a refusal ended the script after its training",
                                 first.refused_at->where.file, first.refused_at->where.line));
  }
  loop.sharding = find_sharding(runner);
  check_loop(loop);
  const auto has_model = [](const RankJournal& journal) { return !journal.roots.empty() || !journal.wrappers.empty(); };
  const bool parted = first.run.failure && first.run.failure->kind == Failure::Kind::collective;
  if (std::ranges::none_of(runner.journals(), has_model) && !parted && result.findings.empty())
    throw CannotCheck(describe_no_model(first));

  const std::vector<UpdateEntry>& updates = runner.journals()[0].updates;
  runner.folds_gradients = !options.thorough && !updates.empty() &&
                           (loop.sharding ? loop.sharding->elements : count_weights(updates[0])) > budget::kManyWeights;
  Judge judge(runner);
  judge.reference_devices = runner.watched().devices;
  Options live = options;
  live.shrink = false;
  const Declarations declared{.accept = options.accept,
                              .steps = call.steps > 0 ? std::optional(call.steps) : std::nullopt};
  const CheckContext context{runner, judge, live, declared, result, progress};
  ScriptRung rung(context, loop, declared.steps.value_or(kUpdatesCompared));
  const PatchedFiles source = runner.source();
  const bool cuts_epochs = !runner.journals()[0].epoch_loops.empty() && runner.fence().keeps_all_files();
  if (cuts_epochs) runner.use_copy(runner.journals()[0].epoch_loops[0].site, runner.journals()[0].epoch_loops[0].copy);
  rung.check();
  if (cuts_epochs) runner.use_source(source);
  describe_loop(loop);
  if (rung.uses_several_gpus() && !loop.failure()) {
    progress(describe_stage(ScriptStage::restart));
    check_restart(loop, call.resume_words);
  }
  if (runner.has_ranks() && !loop.failure()) {
    progress(describe_stage(ScriptStage::rows));
    loop.with_data_ranks([&](Loop& viewed) { check_rows_by_content(viewed, judge.reference_precision); });
    progress(describe_stage(ScriptStage::branches));
    check_branches(loop);
  }

  const CallReplay replay{check, runner, options, progress};
  const bool has_error = std::ranges::any_of(
      result.findings, [](const Finding& finding) { return !finding.accepted && !finding.warning; });
  if (rung.calls_differ() && !runner.has_ranks()) {
    loop.skipped(CheckId::hard_splits, "hard splits, since the script calls its model with other arguments on one GPU");
  } else if (!runner.has_ranks()) {
    replay_calls(replay, !rung.uses_several_gpus() && !has_error, result);
  }
  if (!check.save_scenario.empty()) save_scenarios(replay, result);
  excuse_own_failure(runner, result);
  result.require_updates();
}

void note_lack_of_time(const ScriptRunner& runner, ScenarioResult& result) {
  const std::string reason = "the time ran out first; --budget gives more";
  const std::optional<Failure>& failure = runner.first_run().run.failure;
  std::erase(result.doubts, kInterruptedEarly);
  result.checks.skip_the_rest("the check was not made, since " + reason);
  result.not_checked.push_back("the remaining checks, since " + reason);
  if (failure && result.findings.empty())
    result.doubts.push_back("the script fails, and the time ran out before the cause was found: " +
                            first_line(failure->message));
  result.require_updates();
}

void finish_findings(ScenarioResult& result) {
  for (Finding& finding : result.findings) finding.of_script = true;
  result.order_findings();
}

void patch_script(ScriptCheck check, const Options& options, const Progress& progress, ScriptRunner& runner,
                  ScenarioResult& result) {
  if (result.findings.empty()) return;
  if (options.proves_patches && !runner.fence().keeps_all_files())
    return result.notes.emplace_back("no patch: with --allow-write / there is no copy to try an edit on"), void();
  check.save_scenario.clear();
  runner.stop_forking();
  Options quick = options;
  quick.shrink = false;
  std::vector<RankJournal> patched_ranks;
  const auto check_with = [&](const PatchedFiles& files) {
    const std::unique_ptr<ScriptRunner> patched = runner.start_afresh();
    patched->use_source(files);
    ScenarioResult after{.file = result.file, .fail_on_warnings = result.fail_on_warnings};
    const ScriptRun& first = patched->watch_unseen();
    if (patched->journals().empty()) throw CannotCheck(describe_no_model(first));
    check_after_first_run(check, quick, [](const std::string&) {}, *patched, first, after);
    finish_findings(after);
    patched_ranks = patched->journals();
    return after;
  };
  find_patch({check_with,
              [&](const PatchedFiles& files) { return find_harm_to_script(runner, result, files, patched_ranks); }},
             options, progress, result);
}

// The launcher's ranks are the script's, and its hosts are the nodes.
void take_layout(const Cluster& launched, ScriptCall& call) {
  const int world = launched.world();
  if (world == 1) return;
  int hosts = 0;
  int most_on_a_host = 0;
  for (int rank = 0; rank < world; ++rank) {
    hosts += launched.local_rank(rank) == 0 ? 1 : 0;
    most_on_a_host = std::max(most_on_a_host, launched.local_rank(rank) + 1);
  }
  if (hosts * most_on_a_host != world) throw BadScenario("the launcher's hosts must have equally many ranks");
  if (hosts > 1 && call.nodes > 0 && call.nodes != hosts)
    throw BadScenario(fmt::format("--nodes is {}, and the launcher has {} hosts", call.nodes, hosts));
  call.nodes = std::max(call.nodes, hosts);
  if (world % call.nodes != 0)
    throw BadScenario(fmt::format("the launcher's {} ranks cannot be divided among {} nodes", world, call.nodes));
  call.processes = world / call.nodes;
}

// Separate copies of a script would each pass, and say nothing of the job.
void require_one_group(const ScriptRunner& runner, const ScriptCall& call, bool is_launched) {
  const int started = std::max(call.processes, 1) * runner.nodes();
  if ((is_launched || runner.nodes() > 1) && std::ssize(runner.journals()) < started && !runner.first_run().run.failure)
    throw CannotCheck(fmt::format("{} processes were started, and they form no one process group", started));
}

ScenarioResult check_script(ScriptCheck check, const Options& options, Cluster& launched, const Progress& progress,
                            Results& results) {
  namespace fs = std::filesystem;
  const auto began = std::chrono::steady_clock::now();
  std::optional<TimeLimit> limit(
      std::in_place,
      check.budget ? std::optional(std::max(*check.budget - kSecondsToEnd, *check.budget / 2)) : std::nullopt);
  ScriptCall& call = check.call;
  take_layout(launched, call);
  if (!fs::is_directory(call.folder)) throw BadScenario("the script's folder is gone: " + call.folder);
  ScenarioResult result{file_of(call)};
  result.fail_on_warnings = options.fail_on_warnings;
  Cluster cluster;
  if (options.devices != Devices::virtual_gpu) results.gpus = find_gpus(cluster, gpus_wanted(call));
  result.notes = cluster.left_out();
  std::optional<OtherHosts> other_hosts;
  if (!launched.one_host()) other_hosts.emplace(launched).open_to(check.allowed);
  std::optional<ScriptRunner> made;
  const auto make_runner = [&](bool may_ask) {
    Script script =
        plan_script(call, options, static_cast<int>(results.gpus.size()), other_hosts ? &*other_hosts : nullptr);
    if (other_hosts) script.first_address = launched.first_address();
    ScriptSettings settings = settings_of(check, options, result.file.name);
    std::tie(settings.finds_nodes, settings.finds_gpus) =
        std::pair(may_ask && call.nodes == 0, may_ask && call.gpus == 0);
    return &made.emplace(cluster, script, settings);
  };
  ScriptRunner* runner = make_runner(true);
  // A vague finding may still give way to a better one.
  result.announce = [&results](const Finding& finding) {
    if (results.announce && !finding.accepted && finding.code != kUnexplained.name() &&
        finding.code != kFailsOnCpu.name())
      results.announce(finding);
  };
  try {
    if (const std::optional<NodesEntry> asked = runner->watch(results.files, results.refused).asked) {
      std::tie(call.nodes, call.gpus) =
          std::pair(call.nodes > 0 ? call.nodes : asked->nodes, call.gpus > 0 ? call.gpus : asked->gpus);
      (runner = make_runner(false))->watch(results.files, results.refused);
    }
    if (runner->nodes() > 1 && !other_hosts)
      result.notes.push_back(fmt::format("its {} nodes were played on this host", runner->nodes()));
    require_one_group(*runner, call, launched.world() > 1);
    if (!explain_by_nodes(*runner, options.accept, result)) {
      if (runner->journals().empty()) throw CannotCheck(describe_no_model(runner->first_run()));
      check_after_first_run(check, options, progress, *runner, runner->first_run(), result);
    }
  } catch (const Interrupted&) {
    if (result.checked().empty() && result.findings.empty() && !out_of_time()) throw;
  }
  if (out_of_time()) {
    note_lack_of_time(*runner, result);
  } else if (interrupted()) {
    add_once(result.doubts, kInterruptedEarly);
  }
  if (interrupted() && !result.findings.empty() && result.blocked.empty())
    result.blocked = "the check ended early, so what lies behind this was not checked";
  result.announce = nullptr;
  finish_findings(result);
  try {
    if (!out_of_time()) patch_script(check, options, progress, *runner, result);
  } catch (const Interrupted&) {
    if (!out_of_time()) throw;
  }
  if (!other_hosts && fs::equivalent(call.folder, ".")) check_fit(check, options, results.gpus, progress, result);
  limit.reset();  // a soak has a time of its own
  if (other_hosts && options.soak_seconds > 0) result.checks.skipped(CheckId::soak, "the soak, which runs on one host");
  if (!other_hosts && !interrupted()) soak_script(check, options, results.gpus, progress, result);
  if (const std::string cause = launched.broken(); !cause.empty()) throw CannotCheck(cause);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return result;
}

}  // namespace

Suite script_suite(const ScriptCheck& check, const Options& options) {
  return {.options = options, .script = std::bind_front(check_script, check, options)};
}

}  // namespace dpcheck
