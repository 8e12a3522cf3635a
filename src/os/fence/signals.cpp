#include "os/fence/signals.h"

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "os/fence/refusal.h"

namespace dpcheck {
namespace {

// Empty if there is no such process.
std::string status_field(const std::string& process, const std::string& name) {
  std::ifstream status("/proc/" + process + "/status");
  for (std::string key, value; status >> key >> value; std::getline(status, value)) {
    if (key == name) return value;
  }
  return "";
}

// Each of the job's processes is traced by a keeper, and all keepers have one parent.
bool is_another_programs(pid_t process) {
  const std::string tracer = status_field(std::to_string(process), "TracerPid:");
  return !tracer.empty() && status_field(std::to_string(process), "State:") != "Z" &&
         status_field(tracer, "PPid:") != std::to_string(getppid());
}

// As `kill` answers. The group 1 stands for all processes.
int signal_own_members(pid_t group, int signal) {
  int result = -ESRCH;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto process = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (process > 0 && (group == 1 || getpgid(process) == group) && !is_another_programs(process))
      result = kill(process, signal) == 0 ? 0 : result;
  }
  return result;
}

}  // namespace

void guard_signal(Tracee& tracee, const FenceLayout& layout) {
  const auto target = static_cast<pid_t>(tracee.argument(0));
  const auto signal = static_cast<int>(tracee.argument(1));
  if (signal == 0 || layout.opens_all_files() || (target > 0 && !is_another_programs(target))) return;
  // A group, as in `trap "kill 0" EXIT`, may hold dpcheck and its caller too.
  if (target <= 0) return tracee.answer(signal_own_members(target == 0 ? getpgid(tracee.thread()) : -target, signal));
  note_refusal(layout.refused_sends(),
               {"a signal to another program", "", "a script may signal only its own processes", monotonic_seconds()});
  tracee.answer(-EPERM);
}

}  // namespace dpcheck
