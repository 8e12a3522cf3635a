#include "os/cpu_time.h"

#include <ctime>
#include <filesystem>
#include <fstream>

namespace dpcheck {

std::optional<double> cpu_seconds_of(pid_t process) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0) return std::nullopt;
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9;
}

double cpu_seconds_of_tree(pid_t process) {
  double seconds = cpu_seconds_of(process).value_or(0);
  std::error_code gone;
  for (std::filesystem::directory_iterator thread("/proc/" + std::to_string(process) + "/task", gone), end;
       thread != end; thread.increment(gone)) {
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) seconds += cpu_seconds_of_tree(child);
  }
  return seconds;
}

}  // namespace dpcheck
