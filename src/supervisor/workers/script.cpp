#include "supervisor/workers/script.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <functional>
#include <numeric>
#include <thread>
#include <utility>

#include "os/host.h"
#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_hosts.h"
#include "supervisor/workers/script_processes.h"
#include "supervisor/workers/script_variables.h"
#include "supervisor/workers/script_watch.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTimeToClearUp{3};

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
      if (const auto state = watch.look(processes.activity_elsewhere()); state != ScriptWatch::State::running)
        return {0, state == ScriptWatch::State::stalled};
      continue;
    }
    // Ctrl-C has reached the script already, and it may be saving its work.
    if (!interrupted() || out_of_time()) processes.ask_to_end();
    deadline = std::chrono::steady_clock::now() + kTimeToClearUp;
  }
}

std::vector<int> nodes_here(const Script& script) {
  std::vector<int> nodes(script.own_node ? 1 : script.nodes);
  std::iota(nodes.begin(), nodes.end(), script.own_node.value_or(0));
  return nodes;
}

}  // namespace

std::unique_ptr<ScriptProcesses> start_script(const Script& script, const Fence* fence, const fs::path& journals) {
  const std::vector<std::string> settings = script_settings(script, journals);
  if (fence != nullptr) fence->start_python_with(python_start_line(settings));
  if (!script.snapshots.empty()) return std::make_unique<Forks>(script.snapshots, script.folder);
  std::vector<std::string> command = fence != nullptr ? fence->command() : keeper_command();
  std::ranges::copy(script.command, std::back_inserter(command));
  auto keepers = std::make_unique<Keepers>();
  for (const int node : nodes_here(script)) {
    for (int local_rank = 0; local_rank < std::max(script.processes, 1); ++local_rank)
      keepers->start({command, process_variables(script, node, local_rank, settings),
                      script.is_unseen ? no_streams() : std::map<int, Descriptor>()});
  }
  return keepers;
}

std::string refusal_of(const fs::path& journals, const Fence* fence) {
  const std::string why = first_line_of(journals / "refusals");
  return why.empty() && fence != nullptr ? fence->refusal() : why;
}

ScriptForkServer::ScriptForkServer(const Script& script, const Fence& fence, const fs::path& imports)
    : process_(std::make_unique<Keepers>()) {
  for (const int node : nodes_here(script)) {
    std::vector<std::string> command = fence.command();
    std::ranges::copy(python_command("dpcheck._script"), std::back_inserter(command));
    command.insert(command.end(), {fork_server_of(script, node), imports});
    std::vector<std::string> variables = node_variables(script, node);
    std::ranges::copy(script_settings(script, script.folder), std::back_inserter(variables));
    // Asking the driver whether there is a GPU would start it, and no fork could use it then.
    variables.emplace_back("PYTORCH_NVML_BASED_CUDA_CHECK=1");
    std::ranges::copy(child_environment(), std::back_inserter(variables));
    process_->start({command, variables, no_streams()});
  }
  const auto serves = [&](int node) { return fs::exists(fork_server_of(script, node)); };
  while (process_->reap() == 0 && process_->any_runs() && !interrupted() &&
         !std::ranges::all_of(nodes_here(script), serves))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

ScriptForkServer::~ScriptForkServer() = default;

ScriptEnding run_script(Script script, const Fence* fence, const std::function<void()>& meanwhile) {
  std::optional<TemporaryFolder> own_folder;
  const fs::path journals = script.folder.empty() ? own_folder.emplace().path() : script.folder;
  script.port = bind_free_port(script.other_hosts == nullptr).second;
  if (script.other_hosts != nullptr) script.own_node = 0;
  std::unique_ptr<ScriptProcesses> processes = start_script(script, fence, journals);
  if (script.other_hosts != nullptr) processes = script.other_hosts->join(std::move(processes), script, *fence);
  ScriptEnding ending = wait_for(*processes, ScriptWatch(script, fence), [&] {
    meanwhile();
    return refusal_of(journals, fence);
  });
  processes->collect();
  processes.reset();
  if (fence != nullptr) {
    fence->start_python_with("");
    ending.refused = fence->refused_sends();
  }
  const std::string lacking = first_line_of(journals / "lacking");
  if (ending.status != 0 && ending.status != 130 && !lacking.empty())
    throw CannotCheck("virtual GPUs cannot provide " + lacking + "; this script needs real ones");
  return ending;
}

}  // namespace dpcheck
