// Tells the job's own sockets from those of other programs on this host.
#pragma once

#include "os/fence/server.h"
#include "os/fence/tracee.h"

namespace dpcheck {

enum class Listener : uint8_t { none, own, other };

// A folder with a file for each socket that a process of the job has given an address, named by its inode. The
// kernel's tables say which inode listens where.
class OwnSockets {
 public:
  explicit OwnSockets(std::string folder) : folder_(std::move(folder)) {}

  // `name` is the address that the script believes it to have, where that is not the real one.
  void add(const Tracee& tracee, int descriptor, const std::string& name = "") const;
  std::string name_of(const Tracee& tracee, int descriptor) const;

  // An address of another host has the listener `other`.
  Listener listener_at(const Server& server, bool is_udp) const;

 private:
  std::string file_for(const Tracee& tracee, int descriptor) const;
  Listener listener_at_socket_file(const std::string& name) const;

  std::string folder_;
};

// Of TCP and UDP, by any program on this host.
std::set<int> ports_in_use();

bool is_udp_socket(const Tracee& tracee, int descriptor);

}  // namespace dpcheck
