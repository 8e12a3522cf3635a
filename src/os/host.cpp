#include "os/host.h"

#include <arpa/inet.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace dpcheck {

// Without a limit the control group's files say "max", which reads as no number.
int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) || period <= 0) return cores;
  return static_cast<int>(std::clamp<int64_t>((quota + period - 1) / period, 1, cores));
}

int64_t usable_memory() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  int64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(limit, installed) : installed;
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
