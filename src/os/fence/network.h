// Note [The fence around the network]
// A script may reach the job's own processes, the system's name services and GPU daemons, and what the user allows.
// The tracer sees every call that names an address, and cannot see what is sent afterwards. So downloads need the help
// of dpcheck/_network/, which sees each request of Python's HTTP clients and talks to the tracer by asking whether
// paths below kQuestions exist.
#pragma once

#include <map>

#include "os/fence/file_view.h"
#include "os/fence/own_sockets.h"
#include "os/fence/refusal.h"

namespace dpcheck {

inline constexpr std::string_view kQuestions = "/proc/dpcheck/";

// Each method takes a thread that has stopped in the call of that name. A refusal is a FileError.
class Network {
 public:
  explicit Network(const FileView& view);

  void bind(Tracee& tracee) const;
  void listen(const Tracee& tracee) const;
  void getsockname(Tracee& tracee) const;
  void connect(Tracee& tracee);
  void sendto(Tracee& tracee);
  void sendmsg(Tracee& tracee);
  void sendmmsg(const Tracee& tracee);

  bool answer(const Tracee& tracee, const std::string& question);

  // Lists the servers that a connected UDP socket has tried to send to.
  void finish() const;

 private:
  struct Sink {
    Descriptor socket;
    std::string address;
    double made = 0;
  };

  // The address to use in place of this one, if any.
  std::optional<std::string> route(const Tracee& tracee, const std::string& address, bool sends);
  std::optional<std::string> route_to_socket_file(const Tracee& tracee, const std::string& address);
  void route_argument(Tracee& tracee, int index, bool sends);
  std::string sink_for(const Server& server, std::string address);
  bool is_allowed(const Server& server) const;
  bool is_allowed_address(const Server& server);
  bool may_request(const std::string& method, const Server& server);
  void note(const std::string& what, Server server, double time = monotonic_seconds()) const;

  const FileView& view_;
  OwnSockets own_;
  std::vector<Server> allowed_;
  bool is_open_;
  std::multimap<std::string, std::string> names_;  // by address
  std::set<std::string> downloads_;                // sockets that may connect once, to any server
  std::map<Server, Sink> sinks_;
};

}  // namespace dpcheck
