#include "supervisor/check/script_command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <regex>

#include "os/installation.h"
#include "supervisor/workers/gpu_setup.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRanks = 64;

const std::regex kPythonName(R"(python[\d.]*)");

void require_script(const std::vector<std::string>& words) {
  const bool is_bare = std::ranges::all_of(words, [](const std::string& word) {
    return word == "-m" || word == "-u" || std::regex_match(fs::path(word).filename().string(), kPythonName);
  });
  if (is_bare || words.front().empty()) throw BadScenario("the command needs a script, or -m MODULE");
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

bool is_mpirun(const std::string& word) {
  const std::string name = fs::path(word).filename();
  return name.starts_with("mpirun") || name.starts_with("mpiexec");
}

std::optional<size_t> count_word_of(const std::vector<std::string>& words) {
  const std::set<std::string> options{"-n", "-np", "--n", "--np", "-c"};
  for (size_t place = 2; is_mpirun(words.front()) && place < words.size(); ++place) {
    if (options.contains(words[place - 1]) && std::regex_match(words[place], std::regex(R"(\d{1,2})"))) return place;
  }
  return std::nullopt;
}

// On each node.
int ranks_of(const ScriptCall& call) {
  if (const std::optional<size_t> count = call.words.empty() ? std::nullopt : count_word_of(call.words))
    return std::stoi(call.words[*count]);
  const std::regex option(R"( --nproc[-_]per[-_]node[ =](\d{1,2}) )");
  std::string line;
  for (const std::string& word : call.words) line += " " + word.substr(0, 100);
  line += ' ';
  std::smatch found;
  return std::max(call.processes, std::regex_search(line, found, option) ? std::stoi(found[1]) : 0);
}

// A process can join MPI only once, so each run needs an mpirun of its own. The ranks get torchrun's variables too.
void put_under_mpirun(Script& script) {
  std::vector<std::string> words{"mpirun",          "-n",        std::to_string(script.processes),
                                 "--oversubscribe", "--bind-to", "none"};
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  words.insert(
      words.end(),
      {"sh", "-c",
       "export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=$OMPI_COMM_WORLD_SIZE LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK "
       "LOCAL_WORLD_SIZE=$OMPI_COMM_WORLD_LOCAL_SIZE GROUP_RANK=0; exec \"$@\"",
       "sh"});
  script.command.insert(script.command.begin(), words.begin(), words.end());
  script.processes = 0;
}

}  // namespace

std::string script_path(const std::vector<std::string>& words) {
  require_script(words);
  const auto file = std::ranges::find_if(words, [](const std::string& word) { return word.ends_with(".py"); });
  const auto flag = std::ranges::find(words, "-m");
  if (flag < file && flag + 1 != words.end() && !flag[1].starts_with("torch.")) return flag[1];
  return file != words.end() ? *file : words.front();
}

ScenarioFile file_of(const ScriptCall& call) {
  const std::string path = script_path(call.words);
  return {.name = path.ends_with(".py") ? fs::path(path).stem() : fs::path(path).filename(),
          .path = fs::equivalent(call.folder, ".") ? path : (fs::path(call.folder) / path).string(),
          .script = call};
}

int gpus_wanted(const ScriptCall& call) {
  const int ranks = call.gpus > 0 ? call.gpus : ranks_of(call);
  return ranks > 1 ? ranks * std::max(call.nodes, 1) : kAllGpus;
}

Script plan_script(const ScriptCall& call, const Options& options, int gpus_present, OtherHosts* other_hosts) {
  Script script{.command = script_command(call.words, call.folder),
                .gpus_present = gpus_present,
                .nodes = std::max(call.nodes, 1)};
  const int ranks = ranks_of(call);
  const bool has_count = ranks > 1 || (ranks == 1 && script.nodes > 1);
  const int nodes_here = other_hosts != nullptr ? 1 : script.nodes;
  script.gpus = call.gpus > 0 ? call.gpus : has_count ? ranks : std::max(gpus_present / nodes_here, 2);
  if (script.gpus * script.nodes > kMostRanks)
    throw BadScenario(fmt::format("{} nodes of {} GPUs are more than the {} that can be checked", script.nodes,
                                  script.gpus, kMostRanks));
  Options placed = options;
  placed.gpus = {script.gpus * nodes_here};
  script.devices = choose_setups(placed, gpus_present, 1, [](int gpus) { return gpus; }).front().devices;
  script.gpus_given = call.gpus > 0;
  script.processes = call.processes;
  script.launcher = call.processes > 0 ? find_launcher().kind : Launcher::Kind::none;
  script.other_hosts = other_hosts;
  script.gpu_memory = options.gpu_memory;
  script.timeout = options.timeout;
  const bool is_open_mpi = script.launcher == Launcher::Kind::mpi && std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  if (is_open_mpi && script.nodes == 1) put_under_mpirun(script);
  script.count_word = count_word_of(script.command);
  if (script.count_word && script.nodes > 1)
    throw BadScenario("mpirun places its own ranks, so --nodes cannot; use --nproc in its place");
  return script;
}

}  // namespace dpcheck
