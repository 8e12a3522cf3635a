#include "supervisor/check/script_calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "os/installation.h"
#include "os/spawn.h"
#include "supervisor/check/coverage.h"
#include "supervisor/check/scenario_check.h"
#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/input/capture.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

// Wrapped models are what the script runs on several GPUs. Without any, the question is whether it could.
std::vector<CapturedModel> choose_models(Capture& capture) {
  std::vector<CapturedModel> chosen = capture.models;
  std::erase_if(chosen, [](const CapturedModel& model) { return !model.called; });
  const auto leave_out = [&](const auto& is_minor, const char* why) {
    if (std::ranges::all_of(chosen, is_minor)) return;
    std::erase_if(chosen, [&](const CapturedModel& model) {
      if (is_minor(model)) capture.unseen.insert(fmt::format("hard splits of `{}`, which {}", model.name, why));
      return is_minor(model);
    });
  };
  leave_out([](const CapturedModel& model) { return model.wrapper.empty(); }, "runs outside any wrapper");
  leave_out(
      [](const CapturedModel& model) {
        return !model.trained && !model.raised && (model.wrapper.empty() || !model.entry.empty());
      },
      "is not trained");
  return chosen;
}

// Whether the script has itself done, without an error, what fails in this finding.
bool script_did_that(const Finding& finding, const CapturedModel& model, bool script_failed) {
  // The replay puts the whole batch on one GPU, which a script with several never does.
  if (finding.code == "out-of-memory") return !script_failed;
  if (is_real(finding.trial.devices) || finding.trial.wrapping != Wrapping::whole) return false;
  if (finding.code == "crash" || finding.code == "hang") return !script_failed;
  // The wrapper moves the lengths, which a script without one had left on the CPU.
  return finding.code == "fails-on-cpu" || (model.on_gpu && finding.code != "lengths-on-gpu");
}

// What worked in the script, and fails when it is replayed, has lost something on the way.
void distrust_replay(ScenarioResult& replayed, const CapturedModel& model, bool script_failed) {
  if (replayed.unreadable)
    replayed.doubts = {"its calls could not be replayed: " +
                       (model.error.empty() ? replayed.doubts.front() : model.error)};
  if (model.raised || replayed.findings.empty() || !script_did_that(replayed.findings.front(), model, script_failed))
    return;
  const Finding& first = replayed.findings.front();
  replayed.doubts.push_back(fmt::format(
      "a call that worked in the script fails when it is replayed by itself{}: {}",
      first.where.known() ? fmt::format(", at {}:{}", first.where.file, first.where.line) : "", first.message));
  if (first.code == "out-of-memory") replayed.doubts.back() += "; `--devices virtual` has no such limit";
  replayed.findings.clear();
  replayed.blocked.clear();
}

// A fault that both have found keeps the script's own confirmation, and gains the replay's shrunk batch.
void merge_findings(const ScenarioResult& replayed, const CapturedModel& model, ScenarioResult& result) {
  const auto is_vague = [](const Finding& finding) { return finding.code == kUnexplained.name(); };
  // A script wraps its model on one GPU too, so only the replay shows that the bare model takes the call.
  const bool is_wrappers_error = model.raised && !replayed.findings.empty() && replayed.findings[0].raised &&
                                 replayed.findings[0].trial.wrapping == Wrapping::wrapper;
  if (!std::ranges::all_of(replayed.findings, is_vague) && !result.findings.empty() &&
      (is_vague(result.findings.back()) || (is_wrappers_error && result.findings.back().code == kFailsOnCpu.name()))) {
    result.findings.pop_back();
    result.blocked = replayed.blocked;
  }
  const auto before = std::ssize(result.findings);
  result.batches.resize(before);
  std::vector<int> places;
  for (size_t i = 0; i < replayed.findings.size(); ++i) {
    Finding finding = replayed.findings[i];
    const auto same = std::find_if(result.findings.begin(), result.findings.begin() + before, [&](const Finding& old) {
      return old.model.empty() &&
             (old.code == finding.code || (old.where == finding.where && old.raised) || is_vague(finding));
    });
    const bool is_new = same == result.findings.begin() + before;
    places.push_back(static_cast<int>(is_new ? result.findings.size() : same - result.findings.begin()));
    if (finding.behind) finding.behind = places.at(*finding.behind);
    if (is_new) {
      result.findings.push_back(finding);
      result.batches.emplace_back();
      if (result.blocked.empty()) result.blocked = replayed.blocked;
    }
    Finding& kept = result.findings[places.back()];
    if (kept.code != finding.code) continue;
    std::tie(kept.model, kept.smallest, kept.shrunk_to, kept.cut) =
        std::tie(model.id, finding.smallest, finding.shrunk_to, finding.cut);
    if (i < replayed.batches.size()) result.batches[places.back()] = replayed.batches[i];
  }
}

void merge_replay(const ScenarioResult& replayed, const CapturedModel& model, bool alone, ScenarioResult& result) {
  merge_findings(replayed, model, result);
  for (const std::string& doubt : replayed.doubts) {
    result.checks.skipped(CheckId::hard_splits, fmt::format("hard splits of `{}`: {}", model.name, first_line(doubt)));
    if (alone) add_once(result.doubts, doubt);
  }
  for (const RunResult& run : replayed.runs) {
    const auto is_same = [&](const RunResult& old) {
      return std::tie(old.strategy, old.devices, old.gpus) == std::tie(run.strategy, run.devices, run.gpus);
    };
    const auto known = std::ranges::find_if(result.runs, is_same);
    if (known != result.runs.end() && run.status == RunResult::Status::failed) known->status = run.status;
    if (known == result.runs.end() && (alone || replayed.doubts.empty()))
      result.runs.insert(run.strategy ? result.runs.end()
                                      : std::ranges::find_if(
                                            result.runs, [](const RunResult& old) { return old.strategy.has_value(); }),
                         run);
  }
  const std::string calls = fmt::format("the calls of `{}`, replayed on the CPU, one GPU and several", model.name);
  if (replayed.verdict() == Verdict::consistent) {
    result.checks.held(CheckId::hard_splits,
                       alone ? counted(replayed.coverage.hard_splits, "hard split") + " of those calls"
                             : fmt::format("{}, with {}", calls, counted(replayed.coverage.hard_splits, "hard split")));
    if (alone) result.checks.held(CheckId::updates, calls + ", with a stand-in for the loss");
  } else if (replayed.verdict() == Verdict::inconsistent) {
    result.checks.failed(alone ? CheckId::updates : CheckId::hard_splits, calls);
  }
  result.coverage.hard_splits += replayed.coverage.hard_splits;
  if (!alone) return;
  if (result.coverage.batches == 0) result.coverage = replayed.coverage;
  for (const std::string& note : replayed.notes) add_once(result.notes, note);
  for (const std::string& text : replayed.not_checked) add_once(result.not_checked, text);
  if (model.wrapper.empty())
    add_once(result.notes, "the script does not wrap this model, so this is what would happen if it did");
}

// The export imports the script, so it runs inside the fence, and leaves its files in the first run's folder.
void save_scenario(const std::filesystem::path& file, const CallReplay& replay, const CapturedModel& model) {
  namespace fs = std::filesystem;
  std::vector<std::string> command = replay.runner.fence().command();
  std::ranges::copy(python_command("dpcheck._replay.export"), std::back_inserter(command));
  command.insert(command.end(), {replay.runner.first_folder(), model.id, file});
  const std::array targets{fs::path(file).replace_extension(".tensors.pt"), file};
  for (const fs::path& target : targets) {
    if (fs::exists(fs::symlink_status(target)))
      throw CannotCheck(target.string() + " exists already, and is left as it is");
  }
  replay.runner.fence().reset();
  const Finished saved = run_program(command, {"DPCHECK_ENGINE=" + engine_folder().string()});
  if (!saved.succeeded) throw CannotCheck(saved.output);
  fs::create_directories(fs::absolute(file).parent_path());
  for (const fs::path& target : targets)
    fs::copy_file(replay.runner.first_folder() / "saved" / target.filename(), target);
}

}  // namespace

void replay_calls(const CallReplay& replay, bool alone, ScenarioResult& result) {
  ScriptRunner& runner = replay.runner;
  Capture capture = read_capture(runner.first_folder());
  std::vector<CapturedModel> models = choose_models(capture);
  Options options = replay.options;
  const auto named = std::ranges::find(models, replay.check.only_model, &CapturedModel::id);
  if (named != models.end()) models = {*named};
  // A bundle's rows belong to one model. Under DDP they are not needed, since the script's own runs are compared.
  if (replay.check.only_model.empty() || models.size() != 1 || models[0].id != replay.check.only_model ||
      models[0].wrapper == "ddp")
    options.replayed.clear();
  if (options.replayed.empty()) options.steps.reset();  // a step may hold several calls, and the replay counts them
  const bool script_failed = runner.run(runner.watched()).failure.has_value();
  if (!script_failed) options.gpu_memory = 0;  // the script itself has shown that it fits
  options.gpus = {std::max(runner.watched().gpus, 2)};
  if (models.empty() && alone) {
    const std::string& entry = replay.check.call.entry;
    result.doubts.push_back(entry.empty() ? "no call of a model could be copied"
                                          : fmt::format("the script never called `{}`", entry));
  }
  for (const CapturedModel& model : models) {
    runner.fence().reset();
    const Source source{.kind = Source::Kind::captured,
                        .path = runner.first_folder(),
                        .model = model.id,
                        .arguments = runner.fence().command()};
    WorkerPools pools;
    ScenarioResult replayed =
        check_scenario({.name = model.name, .path = result.file.path, .source = source, .script = replay.check.call},
                       options, runner.cluster(), pools, runner.gpus_present(), replay.progress);
    if (const std::string why = runner.fence().refusal(); !why.empty()) replayed = {.doubts = {why}};
    distrust_replay(replayed, model, script_failed);
    merge_replay(replayed, model, alone, result);
  }
  for (const std::string& text : capture.unseen) add_once(result.not_checked, text);
}

void save_scenarios(const CallReplay& replay, ScenarioResult& result) {
  Capture capture = read_capture(replay.runner.first_folder());
  const std::vector<CapturedModel> models = choose_models(capture);
  for (const CapturedModel& model : models) {
    std::filesystem::path file = replay.check.save_scenario;
    std::string name = model.name;
    if (std::ranges::count(models, model.name, &CapturedModel::name) > 1) name += ":" + model.id;
    if (models.size() > 1)
      file.replace_filename(
          fmt::format("{}_{}.py", file.stem().string(), std::regex_replace(name, std::regex(R"(\W)"), "_")));
    try {
      save_scenario(file, replay, model);
      result.notes.push_back("saved as the scenario " + file.string());
    } catch (const std::runtime_error& error) {
      result.warnings.push_back(fmt::format("no scenario was saved: {} ({})", error.what(), name));
    }
  }
}

}  // namespace dpcheck
