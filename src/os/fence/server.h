// Where a script sends something: a host and a port, or a Unix socket.
#pragma once

#include <optional>
#include <set>
#include <string>

namespace dpcheck {

inline constexpr std::string_view kAnyServer = "*";

struct Server {
  std::string host;  // a name, an address, a socket's path, or `@` and its abstract name
  int port = 0;      // 0: any, or none

  bool is_socket_file() const { return host.starts_with('/') || host.starts_with('@'); }
  auto operator<=>(const Server&) const = default;
};

// As --allow-network takes it. Throws BadScenario.
Server parse_server(const std::string& text);
std::string to_string(const Server& server);

// From the bytes of a sockaddr, if that is one of IPv4 or IPv6.
std::optional<Server> internet_server(const std::string& address);

// None if the name is unknown.
std::set<std::string> addresses_of(const std::string& host);
bool is_address(const std::string& host);
std::set<std::string> addresses_of_this_host();
bool is_address_of_this_host(const std::string& address);

// Whether any program needs it to look up a name or a user, or to use a GPU.
bool is_system_service(const Server& server);

}  // namespace dpcheck
