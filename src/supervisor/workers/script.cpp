#include "supervisor/workers/script.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <functional>
#include <sstream>
#include <thread>
#include <utility>

#include "os/host.h"
#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/cluster.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_processes.h"
#include "supervisor/workers/script_watch.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTimeToClearUp{3};

// The first `count` of those that are visible now.
std::string first_visible(const Script& script, int count) {
  const char* visible = script.visible_gpus.empty() ? std::getenv("CUDA_VISIBLE_DEVICES") : script.visible_gpus.c_str();
  std::istringstream listed(visible != nullptr ? visible : "");
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) {
    if (!std::getline(listed, names[i], ',')) names[i] = std::to_string(i);
  }
  return fmt::format("{}", fmt::join(names, ","));
}

fs::path site_folder() { return engine_folder() / "python" / "dpcheck" / "_site"; }

// Mostly for _script.py, which says in `notes` what it has refused.
std::vector<std::string> script_settings(const Script& script, const fs::path& notes) {
  std::vector<std::string> variables{"DPCHECK_ENGINE=" + engine_folder().string(),
                                     fmt::format("DPCHECK_SCRIPT={} {} {} {}", to_string(script.devices), script.gpus,
                                                 script.gpu_memory, notes.string())};
  if (!script.folder.empty()) variables.push_back("DPCHECK_CAPTURE=" + script.folder.string());
  if (!script.fork_server.empty())
    variables.insert(variables.end(), {"DPCHECK_FORK_SERVER=" + script.fork_server.string(), "PYTHONHASHSEED=0"});
  // Freed tensors leave holes in the heap, which triple each rank's memory. So large ones get huge pages of their own.
  if (!is_real(script.devices) && std::getenv("GLIBC_TUNABLES") == nullptr)
    variables.push_back(fmt::format(
        "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={}:glibc.malloc.trim_threshold={}", 2 << 20,
        64 << 20));
  return variables;
}

// For a Python that has lost the variables, or ignores PYTHONPATH: see python_start.h.
std::string python_start_line(const std::vector<std::string>& settings) {
  const auto literal = [](const std::string& text) {
    return fmt::format("os.fsdecode(bytes.fromhex('{:02x}'))",
                       fmt::join(std::vector<unsigned char>(text.begin(), text.end()), ""));
  };
  std::string line = "import os, runpy; ";
  for (const std::string& variable : settings)
    line += fmt::format("os.environ.setdefault(*{}.split('=', 1)); ", literal(variable));
  return line + fmt::format("runpy.run_path({})", literal(site_folder() / "await_torch.py"));
}

// Python imports `sitecustomize` in every process, so the script's own children get the same GPUs.
std::vector<std::string> script_environment(const Script& script, std::vector<std::string> variables) {
  const char* path = std::getenv("PYTHONPATH");
  const std::string site = site_folder();
  variables.push_back("PYTHONPATH=" + (path != nullptr && *path != '\0' ? site + ":" + path : site));
  if (is_real(script.devices))
    variables.push_back("CUDA_VISIBLE_DEVICES=" + first_visible(script, std::min(script.gpus, script.gpus_present)));
  return variables;
}

std::vector<std::string> rank_environment(const Script& script, int rank, int port) {
  // Only a run that is checked can map its GPUs to fewer cards.
  const int local = script.folder.empty() ? device_index(script.devices, rank, script.gpus_present) : rank;
  std::vector<std::string> variables{fmt::format("RANK={}", rank),
                                     fmt::format("LOCAL_RANK={}", local),
                                     fmt::format("WORLD_SIZE={}", script.processes),
                                     fmt::format("LOCAL_WORLD_SIZE={}", script.processes),
                                     "GROUP_RANK=0",
                                     "MASTER_ADDR=127.0.0.1",
                                     fmt::format("MASTER_PORT={}", port)};
  if (find_launcher().kind != Launcher::Kind::slurm) {
    variables.insert(variables.end(), {"GROUP_WORLD_SIZE=1", "ROLE_NAME=default", fmt::format("ROLE_RANK={}", rank),
                                       fmt::format("ROLE_WORLD_SIZE={}", script.processes), "TORCHELASTIC_RUN_ID=none",
                                       "TORCHELASTIC_RESTART_COUNT=0", "TORCHELASTIC_MAX_RESTARTS=0",
                                       "TORCHELASTIC_USE_AGENT_STORE=False"});
    return variables;
  }
  // As if srun had started all ranks on this node.
  for (const auto& [name, value] : std::map<std::string, int>{{"PROCID", rank},
                                                              {"LOCALID", local},
                                                              {"NODEID", 0},
                                                              {"NTASKS", script.processes},
                                                              {"NPROCS", script.processes},
                                                              {"NTASKS_PER_NODE", script.processes},
                                                              {"STEP_NUM_TASKS", script.processes},
                                                              {"NNODES", 1},
                                                              {"JOB_NUM_NODES", 1}})
    variables.push_back(fmt::format("SLURM_{}={}", name, value));
  std::ranges::copy_if(current_environment(), std::back_inserter(variables),
                       [](const std::string& variable) { return variable.starts_with("SLURM_STEP"); });
  return variables;
}

std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::map<int, Descriptor> no_streams() {
  // DPCHECK_RERUN_OUTPUT is for finding out why a rerun fails.
  if (std::getenv("DPCHECK_RERUN_OUTPUT") != nullptr)
    return {{STDIN_FILENO, Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC))}};
  const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  return {{STDIN_FILENO, nowhere}, {STDOUT_FILENO, nowhere}, {STDERR_FILENO, nowhere}};
}

ScriptEnding wait_for(ScriptProcesses& processes, ScriptWatch watch, const std::function<std::string()>& refusal) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const int failure = processes.reap();
    if (const std::string why = refusal(); !why.empty()) throw CannotCheck(why);
    if (!processes.any_runs() || (deadline && std::chrono::steady_clock::now() > *deadline))
      return {interrupted() ? 130 : failure};
    if (deadline) continue;
    if (failure == 0 && !interrupted()) {
      if (const auto state = watch.look(); state != ScriptWatch::State::running)
        return {0, state == ScriptWatch::State::stalled};
      continue;
    }
    // Ctrl-C has reached the script already, and it may be saving its work.
    if (!interrupted() || out_of_time()) processes.ask_to_end();
    deadline = std::chrono::steady_clock::now() + kTimeToClearUp;
  }
}

std::unique_ptr<ScriptProcesses> start_processes(const Script& script, const Fence* fence,
                                                 const std::vector<std::string>& settings) {
  if (!script.snapshots.empty()) return std::make_unique<Forks>(script.snapshots, script.folder);
  std::vector<std::string> command = fence != nullptr ? fence->command() : keeper_command();
  std::ranges::copy(script.command, std::back_inserter(command));
  const int port = script.processes > 0 ? bind_free_port(true).second : 0;
  auto keepers = std::make_unique<Keepers>();
  for (int rank = 0; rank < std::max(script.processes, 1); ++rank) {
    std::vector<std::string> variables = script_environment(script, settings);
    if (script.processes > 0) std::ranges::copy(rank_environment(script, rank, port), std::back_inserter(variables));
    std::ranges::copy(script.processes > 0 ? child_environment() : current_environment(),
                      std::back_inserter(variables));
    if (script.processes > 1) variables.emplace_back("OMP_NUM_THREADS=1");
    keepers->start({command, variables, script.is_unseen ? no_streams() : std::map<int, Descriptor>()});
  }
  return keepers;
}

}  // namespace

ScriptForkServer::ScriptForkServer(const Script& script, const Fence& fence, const fs::path& imports)
    : process_(std::make_unique<Keepers>()) {
  std::vector<std::string> command = fence.command();
  std::ranges::copy(python_command("dpcheck._script"), std::back_inserter(command));
  command.insert(command.end(), {script.fork_server, imports});
  std::vector<std::string> variables = script_settings(script, script.folder);
  // Asking the driver whether there is a GPU would start it, and no fork could use it then.
  variables.emplace_back("PYTORCH_NVML_BASED_CUDA_CHECK=1");
  std::ranges::copy(child_environment(), std::back_inserter(variables));
  process_->start({command, variables, no_streams()});
  while (process_->reap() == 0 && process_->any_runs() && !interrupted() && !fs::exists(script.fork_server))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

ScriptForkServer::~ScriptForkServer() = default;

ScriptEnding run_script(const Script& script, const Fence* fence, const std::function<void()>& meanwhile) {
  std::optional<TemporaryFolder> own_folder;
  const fs::path notes = script.folder.empty() ? own_folder.emplace().path() : script.folder;
  const std::vector<std::string> settings = script_settings(script, notes);
  if (fence != nullptr) fence->start_python_with(python_start_line(settings));
  std::unique_ptr<ScriptProcesses> processes = start_processes(script, fence, settings);
  ScriptEnding ending = wait_for(*processes, ScriptWatch(script, fence), [&] {
    meanwhile();
    const std::string why = first_line_of(notes / "refusals");
    return why.empty() && fence != nullptr ? fence->refusal() : why;
  });
  processes.reset();
  if (fence != nullptr) {
    fence->start_python_with("");
    ending.refused = fence->refused_sends();
  }
  const std::string lacking = first_line_of(notes / "lacking");
  if (ending.status != 0 && ending.status != 130 && !lacking.empty())
    throw CannotCheck("virtual GPUs cannot provide " + lacking + "; this script needs real ones");
  return ending;
}

}  // namespace dpcheck
