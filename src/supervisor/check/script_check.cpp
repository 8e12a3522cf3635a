#include "supervisor/check/script_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "os/installation.h"
#include "os/spawn.h"
#include "supervisor/check/script_review.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

const std::regex kPythonName(R"(python[\d.]*)");

void require_script(const std::vector<std::string>& words) {
  const bool is_bare = std::ranges::all_of(words, [](const std::string& word) {
    return word == "-m" || word == "-u" || std::regex_match(fs::path(word).filename().string(), kPythonName);
  });
  if (is_bare || words.front().empty()) throw BadScenario("exec needs a script, or -m MODULE");
}

// People put dpcheck before the line that they have, which may begin with its own interpreter or launcher.
std::vector<std::string> script_command(std::vector<std::string> words) {
  require_script(words);
  const std::string first = words.front();
  const bool is_program = !first.starts_with('-') && !first.ends_with(".py") && !fs::exists(first);
  if (std::regex_match(fs::path(first).filename().string(), kPythonName)) {
    if (first.find('/') != std::string::npos) return words;  // such as a virtual environment's
    words.erase(words.begin());
  } else if (is_program && first == "torchrun") {
    words.front() = "torch.distributed.run";
    words.insert(words.begin(), "-m");
  } else if (is_program || first.ends_with(".sh")) {
    return words;
  } else if (first != "-m" && first != "-u" && !fs::exists(first)) {
    throw BadScenario(first + ": no such script or option");
  }
  words.insert(words.begin(), python_interpreter());
  return words;
}

int ranks_asked_of_torchrun(const std::vector<std::string>& words) {
  const std::regex option(R"( --nproc[-_]per[-_]node[ =](\d{1,2}) )");
  std::string line;
  for (const std::string& word : words) line += " " + word.substr(0, 100);
  line += ' ';
  std::smatch found;
  return std::regex_search(line, found, option) ? std::stoi(found[1]) : 0;
}

// The user's file, or else the module.
std::string script_path(const std::vector<std::string>& words) {
  const auto file = std::ranges::find_if(words, [](const std::string& word) { return word.ends_with(".py"); });
  const auto flag = std::ranges::find(words, "-m");
  if (flag < file && flag + 1 != words.end() && !flag[1].starts_with("torch.")) return flag[1];
  return file != words.end() ? *file : words.front();
}

// Wrapped models are what the script runs on several GPUs. Without any, the question is whether it could.
std::vector<CapturedModel> choose_models(Capture& capture) {
  std::vector<CapturedModel> chosen = capture.models;
  std::erase_if(chosen, [](const CapturedModel& model) { return !model.called; });
  const auto leave_out = [&](const auto& is_minor, const char* why) {
    if (std::ranges::all_of(chosen, is_minor)) return;
    std::erase_if(chosen, [&](const CapturedModel& model) {
      if (is_minor(model)) capture.unseen.insert(fmt::format("`{}`, which {}", model.name, why));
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

std::string describe_meeting(const std::vector<Meeting>& meetings) {
  std::multiset<int> ranks;
  for (const Meeting& meeting : meetings) ranks.insert(meeting.rank);
  const Meeting& first = meetings.front();
  const bool all_came = std::ssize(ranks) >= first.world && std::ranges::adjacent_find(ranks) == ranks.end();
  return fmt::format("the ranks never met: `init_process_group` at {}:{} waits for {}, and {}", first.where.file,
                     first.where.line, counted(first.world, "rank"),
                     all_came
                         ? "they do not reach each other; compare their addresses and ports"
                         : fmt::format("only these came: {}; start as many as it waits for, each with its own number",
                                       fmt::join(ranks, ", ")));
}

std::string describe_no_model(const ScriptCheck& check, const Capture& capture, const ScriptEnding& ending) {
  const std::string awaited = check.call.entry.empty() ? "any model" : "`" + check.call.entry + "`";
  if (ending.stalled && !capture.meetings.empty()) return describe_meeting(capture.meetings);
  if (ending.stalled) return fmt::format("the script stalled before {} ran", awaited);
  if (ending.status == 0) return fmt::format("the script ended before {} ran, so nothing was checked", awaited);
  return fmt::format("the script failed before {} ran: {}", awaited,
                     capture.failure ? first_line(capture.failure->message) : fmt::format("status {}", ending.status));
}

// The export imports the script, so it runs inside the fence, and leaves its files in the capture's folder.
void save_scenario(const fs::path& file, std::vector<std::string> command, ScenarioResult& result) {
  const Source& source = result.file.source;
  std::ranges::copy(python_command("dpcheck._replay.export"), std::back_inserter(command));
  command.insert(command.end(), {source.path, source.model, file});
  const std::array targets{fs::path(file).replace_extension(".tensors.pt"), file};
  try {
    for (const fs::path& target : targets) {
      if (fs::exists(fs::symlink_status(target)))
        throw CannotCheck(target.string() + " exists already, and is left as it is");
    }
    const Finished saved = run_program(command, {"DPCHECK_ENGINE=" + engine_folder().string()});
    if (!saved.succeeded) throw CannotCheck(saved.output);
    fs::create_directories(fs::absolute(file).parent_path());
    for (const fs::path& target : targets) fs::copy_file(fs::path(source.path) / "saved" / target.filename(), target);
    result.notes.push_back("saved as the scenario " + file.string());
  } catch (const std::runtime_error& error) {
    result.warnings.push_back(std::string("no scenario was saved: ") + error.what());
  }
}

// The script runs in its own folder, and the reports go where the user is.
class WorkingFolder {
 public:
  explicit WorkingFolder(const fs::path& folder) { fs::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
};

}  // namespace

Script plan_script(const ScriptCall& call, const Options& options) {
  Script script{script_command(call.words)};
  if (options.devices != Devices::virtual_gpu) {
    Cluster cluster;
    script.gpus_present = static_cast<int>(find_gpus(cluster).size());
  }
  const int ranks = std::max(call.processes, ranks_asked_of_torchrun(call.words));
  Options placed = options;
  placed.gpus = {call.gpus > 0 ? call.gpus : ranks > 1 ? ranks : std::max(script.gpus_present, 2)};
  const GpuSetup setup = choose_setups(placed, script.gpus_present, 1, [](int gpus) { return gpus; }).front();
  script.devices = setup.devices;
  script.gpus = setup.gpus;
  script.processes = call.processes;
  script.gpu_memory = options.gpu_memory;
  script.timeout = options.timeout;
  return script;
}

Suite capture_script(const ScriptCheck& check, Options options, std::unique_ptr<Fence>& fence) {
  const ScriptCall& call = check.call;
  if (!fs::is_directory(call.folder)) throw BadScenario("the script's folder is gone: " + call.folder);
  require_script(call.words);
  const std::string path = script_path(call.words);
  const std::string name = path.ends_with(".py") ? fs::path(path).stem() : fs::path(path).filename();
  const fs::path out = fs::absolute(check.out);
  std::vector<std::string> open = check.allow_write;
  for (std::string& allowed : open) allowed = fs::absolute(allowed);
  const bool elsewhere = !fs::equivalent(call.folder, ".");

  std::optional<WorkingFolder> there(call.folder);
  Script script = plan_script(call, options);
  const auto folder = std::make_shared<CaptureFolder>(
      CaptureFolder::Settings{call.steps, options.seed, call.entry, !check.save_scenario.empty()});
  script.capture = folder->path();
  script.states = folder->states();
  fence = std::make_unique<Fence>(out, name, open);
  fence->open(folder->path());
  const ScriptEnding ending = run_script(script, fence.get());
  fence->start_python_with("");
  there.reset();
  if (interrupted()) throw Interrupted();

  Capture capture = folder->read();
  std::vector<CapturedModel> models = choose_models(capture);
  if (models.empty()) throw CannotCheck(describe_no_model(check, capture, ending));
  if (std::ranges::count(models, check.only_model, &CapturedModel::id) > 0) {
    std::erase_if(models, [&](const CapturedModel& model) { return model.id != check.only_model; });
  } else {
    options.replayed.clear();  // the model of the bundle is no more, and its rows mean nothing to the others
  }

  if (options.replayed.empty()) options.steps.reset();  // a step may hold several calls, and the replay counts them
  if (!capture.failure) options.gpu_memory = 0;         // the script itself has shown that it fits
  Suite suite{{}, options};
  suite.options.gpus = {std::max(script.gpus, 2)};
  for (const CapturedModel& model : models) {
    if (model.world > 1) suite.options.gpus = {model.world};
    std::string title = models.size() > 1 ? name + ":" + model.name : name;
    if (std::ranges::count(models, model.name, &CapturedModel::name) > 1) title += ":" + model.id;
    suite.scenarios.push_back({.name = title,
                               .path = elsewhere ? (fs::path(call.folder) / path).string() : path,
                               .source = {.kind = Source::Kind::captured,
                                          .path = folder->path(),
                                          .model = model.id,
                                          .arguments = fence->command()},
                               .script = call});
  }
  suite.amend = [folder, check, inside = fence->command(), review = ScriptReview(capture, models, ending),
                 several = models.size() > 1](ScenarioResult& result) mutable {
    review.amend(result);
    fs::path file = check.save_scenario;
    if (file.empty()) return;
    if (several)
      file.replace_filename(fmt::format(
          "{}_{}.py", file.stem().string(),
          std::regex_replace(result.file.name.substr(result.file.name.find(':') + 1), std::regex(R"(\W)"), "_")));
    save_scenario(file, inside, result);
  };
  return suite;
}

}  // namespace dpcheck
