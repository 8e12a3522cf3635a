#include "supervisor/workers/script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "os/host.h"
#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/cluster.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_watch.h"

namespace dpcheck {
namespace {

constexpr std::chrono::seconds kTimeToClearUp{3};

// The first `count` of those that are visible now.
std::string first_visible(int count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream listed(visible != nullptr ? visible : "");
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) {
    if (!std::getline(listed, names[i], ',')) names[i] = std::to_string(i);
  }
  return fmt::format("{}", fmt::join(names, ","));
}

// Python imports `sitecustomize` in every process, so the script's own children get the same GPUs.
std::vector<std::string> script_environment(const Script& script, const Descriptor& refusals) {
  const char* path = std::getenv("PYTHONPATH");
  const std::string site = engine_folder() / "python" / "dpcheck" / "_site";
  std::vector<std::string> variables{"PYTHONPATH=" + (path != nullptr && *path != '\0' ? site + ":" + path : site),
                                     "DPCHECK_ENGINE=" + engine_folder().string(),
                                     fmt::format("DPCHECK_SCRIPT={} {} {} /proc/{}/fd/{}", to_string(script.devices),
                                                 script.gpus, script.gpu_memory, getpid(), refusals.get())};
  if (!script.capture.empty()) variables.push_back("DPCHECK_CAPTURE=" + script.capture.string());
  if (script.devices == Devices::real) variables.push_back("CUDA_VISIBLE_DEVICES=" + first_visible(script.gpus));
  return variables;
}

std::vector<std::string> rank_environment(const Script& script, int rank, int port) {
  const int local = device_index(script.devices, rank, script.gpus_present);
  return {fmt::format("RANK={}", rank),
          fmt::format("LOCAL_RANK={}", local),
          fmt::format("WORLD_SIZE={}", script.processes),
          fmt::format("LOCAL_WORLD_SIZE={}", script.processes),
          "GROUP_RANK=0",
          "MASTER_ADDR=127.0.0.1",
          fmt::format("MASTER_PORT={}", port)};
}

// This process adopts orphans, so ending its children over and over reaches every descendant.
void end_descendants() {
  for (;;) {
    std::ifstream children(fmt::format("/proc/self/task/{}/children", getpid()));
    std::vector<pid_t> found(std::istream_iterator<pid_t>(children), {});
    if (found.empty()) return;
    for (const pid_t child : found) kill(child, SIGKILL);
    for (const pid_t child : found) waitpid(child, nullptr, 0);
  }
}

ScriptEnding wait_for(std::set<pid_t> running, ScriptWatch watch) {
  int first_failure = 0;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (!running.empty() && (!deadline || std::chrono::steady_clock::now() < *deadline)) {
    int status = 0;
    if (running.erase(waitpid(-1, &status, WNOHANG)) == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    } else if (first_failure == 0) {
      first_failure = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    if (deadline) continue;
    if (first_failure == 0 && !interrupted()) {
      if (const auto state = watch.look(); state != ScriptWatch::State::running)
        return {0, state == ScriptWatch::State::stalled};
      continue;
    }
    // Ctrl-C has reached the script already, and it may be saving its work.
    for (const pid_t process : interrupted() ? std::set<pid_t>() : running) kill(process, SIGTERM);
    deadline = std::chrono::steady_clock::now() + kTimeToClearUp;
  }
  return {interrupted() ? 130 : first_failure};
}

}  // namespace

ScriptEnding run_script(const Script& script) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Descriptor refusals = memory_file();
  const int port = script.processes > 0 ? bind_free_port(true).second : 0;
  std::set<pid_t> running;
  for (int rank = 0; rank < std::max(script.processes, 1); ++rank) {
    std::vector<std::string> variables = script_environment(script, refusals);
    if (script.processes > 0) std::ranges::copy(rank_environment(script, rank, port), std::back_inserter(variables));
    std::ranges::copy(script.processes > 0 ? child_environment() : current_environment(),
                      std::back_inserter(variables));
    if (script.processes > 1) variables.emplace_back("OMP_NUM_THREADS=1");
    running.insert(spawn({script.command, variables}));
  }
  const ScriptEnding ending = wait_for(running, ScriptWatch(script.states, script.timeout));
  end_descendants();
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  const std::string refused = read_file(refusals);
  if (ending.status != 0 && ending.status != 130 && !refused.empty()) {
    throw CannotCheck("virtual GPUs cannot provide " + refused.substr(0, refused.find('\n')) +
                      "; this script needs real ones");
  }
  return ending;
}

}  // namespace dpcheck
