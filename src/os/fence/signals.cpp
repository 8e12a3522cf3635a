#include "os/fence/signals.h"

#include <unistd.h>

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

}  // namespace

void guard_signal(Tracee& tracee, const FenceLayout& layout) {
  const auto target = static_cast<pid_t>(tracee.argument(0));
  const bool is_own_group = target == 0 || target == -getpgid(tracee.thread());
  if (static_cast<int>(tracee.argument(1)) == 0 || is_own_group || layout.opens_all_files()) return;
  if (target != -1 && !is_another_programs(std::abs(target))) return;
  note_refusal(layout.refused_sends(),
               {"a signal to another program", "", "a script may signal only its own processes", monotonic_seconds()});
  tracee.answer(-EPERM);
}

}  // namespace dpcheck
