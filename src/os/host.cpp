#include "os/host.h"

#include <arpa/inet.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

namespace dpcheck {

namespace {

// The folders of this process's control groups, and all above them: a job's limit lies somewhere on the way.
std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root) {
  const std::filesystem::path top = root / "sys/fs/cgroup";
  std::vector<std::filesystem::path> folders{top};
  std::ifstream listed(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(std::getline(std::getline(listed, number, ':'), controllers, ':'), path);) {
    folders.push_back(top / controllers);
    for (const auto& part : std::filesystem::path(path).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

// Without a limit the control group's files say "max", which reads as no number.
int usable_cores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  static const std::vector<std::filesystem::path> groups = control_groups("/");
  for (const std::filesystem::path& group : groups) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period && period > 0)
      cores = std::clamp<int64_t>((quota + period - 1) / period, 1, cores);
  }
  return static_cast<int>(cores);
}

int64_t usable_memory(const std::filesystem::path& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  for (const std::filesystem::path& group : control_groups(root)) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::pair<Descriptor, int> bind_free_port(bool loopback) {
  const Descriptor bound(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(loopback ? INADDR_LOOPBACK : INADDR_ANY)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(bound.get(), generic, size) != 0 || getsockname(bound.get(), generic, &size) != 0)
    throw_system_error("finding a free port");
  return {bound, ntohs(address.sin_port)};
}

}  // namespace dpcheck
