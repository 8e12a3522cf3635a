#include "trial/host.h"

#include <arpa/inet.h>
#include <sched.h>
#include <sys/socket.h>

namespace dpcheck {

int usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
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
