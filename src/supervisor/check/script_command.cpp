#include "supervisor/check/script_command.h"

#include <algorithm>
#include <regex>

#include "os/installation.h"
#include "supervisor/workers/gpu_setup.h"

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
std::vector<std::string> script_command(std::vector<std::string> words, const fs::path& folder) {
  require_script(words);
  const std::string first = words.front();
  const bool is_program = !first.starts_with('-') && !first.ends_with(".py") && !fs::exists(folder / first);
  if (std::regex_match(fs::path(first).filename().string(), kPythonName)) {
    if (first.find('/') != std::string::npos) return words;  // such as a virtual environment's
    words.erase(words.begin());
  } else if (is_program && first == "torchrun") {
    words.front() = "torch.distributed.run";
    words.insert(words.begin(), "-m");
  } else if (is_program || first.ends_with(".sh")) {
    return words;
  } else if (first != "-m" && first != "-u" && !fs::exists(folder / first)) {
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

}  // namespace

std::string script_path(const std::vector<std::string>& words) {
  require_script(words);
  const auto file = std::ranges::find_if(words, [](const std::string& word) { return word.ends_with(".py"); });
  const auto flag = std::ranges::find(words, "-m");
  if (flag < file && flag + 1 != words.end() && !flag[1].starts_with("torch.")) return flag[1];
  return file != words.end() ? *file : words.front();
}

int gpus_wanted(const ScriptCall& call) {
  const int ranks = std::max(call.processes, ranks_asked_of_torchrun(call.words));
  return call.gpus > 0 ? call.gpus : ranks > 1 ? ranks : kAllGpus;
}

Script plan_script(const ScriptCall& call, const Options& options, int gpus_present) {
  Script script{.command = script_command(call.words, call.folder), .gpus_present = gpus_present};
  const int ranks = std::max(call.processes, ranks_asked_of_torchrun(call.words));
  Options placed = options;
  placed.gpus = {call.gpus > 0 ? call.gpus : ranks > 1 ? ranks : std::max(script.gpus_present, 2)};
  const GpuSetup setup = choose_setups(placed, script.gpus_present, 1, [](int gpus) { return gpus; }).front();
  script.devices = setup.devices;
  script.gpus = setup.gpus;
  script.gpus_given = call.gpus > 0;
  script.processes = call.processes;
  script.gpu_memory = options.gpu_memory;
  script.timeout = options.timeout;
  return script;
}

}  // namespace dpcheck
