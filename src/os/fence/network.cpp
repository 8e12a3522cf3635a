#include "os/fence/network.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <sstream>

namespace dpcheck {
namespace {

constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);

int socket_in(const Tracee& tracee) { return static_cast<int>(tracee.argument(0)); }

std::string read_address(const Tracee& tracee, uint64_t where, socklen_t size) {
  if (size > sizeof(sockaddr_storage)) throw FileError(EINVAL);
  return where == 0 ? "" : tracee.read(where, size);
}

std::string address_in(const Tracee& tracee, const msghdr& message) {
  return read_address(tracee, reinterpret_cast<uint64_t>(message.msg_name), message.msg_namelen);
}

int family_of(const std::string& address) {
  sa_family_t family = AF_UNSPEC;
  if (address.size() >= sizeof family) std::memcpy(&family, address.data(), sizeof family);
  return family;
}

// Empty unless it is a Unix socket in the file system.
std::string path_in_address(const std::string& address) {
  if (family_of(address) != AF_UNIX) return "";
  return address.substr(kPathOffset, address.find('\0', kPathOffset) - kPathOffset);
}

std::string unix_address(const std::string& path) { return bytes_of(sa_family_t{AF_UNIX}) + path + '\0'; }

void point_at_address(Tracee& tracee, int index, const std::string& address) {
  tracee.point_argument_at(index, address);
  tracee.set_argument(index + 1, address.size());
}

sockaddr* as_sockaddr(std::string& address) { return reinterpret_cast<sockaddr*>(address.data()); }

bool names_this_host(const std::string& host) {
  std::array<char, HOST_NAME_MAX + 1> own{};
  gethostname(own.data(), own.size() - 1);
  return host == "localhost" || strcasecmp(host.c_str(), own.data()) == 0;
}

}  // namespace

Network::Network(const FileView& view)
    : view_(view), own_(view.layout().sockets()), is_open_(view.layout().opens_network()) {
  std::ranges::transform(view.layout().servers, std::back_inserter(allowed_), parse_server);
}

void Network::note(const std::string& what, Server server, double time) const {
  if (const auto name = names_.find(server.host); name != names_.end()) server.host = name->second;
  note_refusal(view_.layout().refused_sends(), {what, to_string(server), "", time});
}

bool Network::is_allowed(const Server& server) const {
  return is_open_ || std::ranges::any_of(allowed_, [&](const Server& one) {
           return one.host == server.host && (one.port == 0 || one.port == server.port);
         });
}

// A name may have other addresses each time, so those that the script itself has been given count too.
bool Network::is_allowed_address(const Server& server) {
  const auto [first, last] = names_.equal_range(server.host);
  const auto has_it = [&](const Server& one) {
    return !one.is_socket_file() && (one.port == 0 || one.port == server.port) &&
           addresses_of(one.host).contains(server.host);
  };
  return is_allowed(server) ||
         std::any_of(first, last, [&](const auto& name) { return is_allowed({name.second, server.port}); }) ||
         std::ranges::any_of(allowed_, has_it);
}

// Programs connect a UDP socket to learn their own address, and may then send through it unseen. So it gets a socket of
// the tracer's, at the very address from which it would have reached the server.
std::string Network::sink_for(const Server& server, std::string address) {
  if (const auto known = sinks_.find(server); known != sinks_.end() && known->second.address.size() == address.size())
    return known->second.address;
  const auto open_socket = [&] { return Descriptor(socket(family_of(address), SOCK_DGRAM | SOCK_CLOEXEC, 0)); };
  const Descriptor probe = open_socket();
  const Descriptor sink = open_socket();
  auto size = static_cast<socklen_t>(address.size());
  if (::connect(probe.get(), as_sockaddr(address), size) != 0 ||
      ::getsockname(probe.get(), as_sockaddr(address), &size) != 0)
    throw FileError(errno);
  address.replace(offsetof(sockaddr_in, sin_port), sizeof(in_port_t), bytes_of(in_port_t{0}));
  if (::bind(sink.get(), as_sockaddr(address), size) != 0 ||
      ::getsockname(sink.get(), as_sockaddr(address), &size) != 0)
    throw FileError(errno);
  sinks_.insert_or_assign(server, Sink{sink, address, monotonic_seconds()});
  return address;
}

void Network::finish() const {
  for (const auto& [server, sink] : sinks_) {
    if (char byte = 0; recv(sink.socket.get(), &byte, 1, MSG_DONTWAIT) >= 0) note("a datagram", server, sink.made);
  }
}

std::optional<std::string> Network::route_to_socket_file(const Tracee& tracee, const std::string& address) {
  Server server{address.substr(kPathOffset)};
  std::optional<std::string> real;
  if (const std::string path = path_in_address(address); path.empty()) {
    std::ranges::replace(server.host, '\0', '@');  // as the kernel's table has it
  } else {
    const Place place = view_.resolve(tracee.absolute(AT_FDCWD, path), true, tracee.thread());
    if (!place.exists()) throw FileError(ENOENT);
    if (!S_ISSOCK(place.type())) throw FileError(ECONNREFUSED);
    server.host = place.path;
    if (place.diverted) real = unix_address(view_.real_path(place));
    if (view_.layout().is_ours(place.path) || is_allowed({path})) return real;
  }
  if (server.host.empty() || is_system_service(server) || is_allowed(server)) return real;
  const Listener listener = own_.listener_at(server, false);
  if (listener == Listener::own) return real;
  // A file may be the socket of a program in another container, which the table does not list.
  if (listener == Listener::other || server.host.starts_with('/')) note("a connection", server);
  throw FileError(ECONNREFUSED);
}

std::optional<std::string> Network::route(const Tracee& tracee, const std::string& address, bool sends) {
  const int family = family_of(address);
  if (family == AF_UNIX) return route_to_socket_file(tracee, address);
  if (is_open_ || family == AF_UNSPEC || family == AF_NETLINK) return std::nullopt;
  const std::optional<Server> server = internet_server(address);
  if (!server) throw FileError(EAFNOSUPPORT);
  const bool is_udp = is_udp_socket(tracee, socket_in(tracee));
  if (is_udp) own_.add(tracee, socket_in(tracee));  // an answer will be sent to it
  if (downloads_.erase(tracee.path_of(socket_in(tracee))) > 0 && !is_udp) return std::nullopt;
  if (is_system_service(*server)) return std::nullopt;
  const Listener listener = own_.listener_at(*server, is_udp);
  const FenceLayout& layout = view_.layout();
  const bool is_ranks = std::ranges::count(layout.peers, server->host) > 0 && !is_address_of_this_host(server->host) &&
                        std::ranges::count(layout.closed, to_string(*server)) == 0;
  if (listener == Listener::own || is_ranks || is_allowed_address(*server)) return std::nullopt;
  if (is_udp && sends) note("a datagram", *server);
  if (is_udp) return sink_for(*server, address);
  // With no listener, this is the kernel's answer too. Ranks get it until their store has started.
  if (listener == Listener::other) note("a connection", *server);
  throw FileError(ECONNREFUSED);
}

void Network::route_argument(Tracee& tracee, int index, bool sends) {
  const std::string address = read_address(tracee, tracee.argument(index), tracee.argument(index + 1));
  if (const std::optional<std::string> other = route(tracee, address, sends)) point_at_address(tracee, index, *other);
}

void Network::connect(Tracee& tracee) { route_argument(tracee, 1, false); }

void Network::sendto(Tracee& tracee) { route_argument(tracee, 4, true); }

void Network::sendmsg(Tracee& tracee) {
  auto message = tracee.read_value<msghdr>(tracee.argument(1));
  const std::optional<std::string> other = route(tracee, address_in(tracee, message), true);
  if (!other) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
  message.msg_name = reinterpret_cast<void*>(tracee.push(*other));
  message.msg_namelen = other->size();
  tracee.point_argument_at(1, bytes_of(message));
}

// The kernel writes into these headers, so they cannot be copied. Callers that get ENOSYS send one by one.
void Network::sendmmsg(const Tracee& tracee) {
  for (uint32_t i = 0; i < std::min<uint32_t>(tracee.argument(2), IOV_MAX); ++i) {
    const auto message = tracee.read_value<mmsghdr>(tracee.argument(1) + i * sizeof(mmsghdr));
    if (route(tracee, address_in(tracee, message.msg_hdr), true)) throw FileError(ENOSYS);
  }
}

void Network::bind(Tracee& tracee) const {
  const std::string path = path_in_address(read_address(tracee, tracee.argument(1), tracee.argument(2)));
  if (!path.empty()) {
    const Descriptor lock = view_.lock();
    const Place place = view_.resolve(tracee.absolute(AT_FDCWD, path), false, tracee.thread());
    const std::string real = view_.prepare_socket(place);
    if (real != path) point_at_address(tracee, 1, unix_address(real));
  }
  own_.add(tracee, socket_in(tracee), path);
}

void Network::listen(const Tracee& tracee) const { own_.add(tracee, socket_in(tracee)); }

void Network::getsockname(Tracee& tracee) const {
  const std::string path = own_.name_of(tracee, socket_in(tracee));
  if (path.empty()) return;
  const std::string address = unix_address(path);
  tracee.write(tracee.argument(1), address.substr(0, tracee.read_value<socklen_t>(tracee.argument(2))));
  tracee.write(tracee.argument(2), bytes_of(static_cast<socklen_t>(address.size())));
  tracee.answer(0);
}

// By name, since many servers share an address. Only this host's names are looked up.
bool Network::may_request(const std::string& method, const Server& server) {
  bool has_listener = !is_address(server.host) && !names_this_host(server.host);
  for (const std::string& address : has_listener ? std::set<std::string>() : addresses_of(server.host)) {
    const Listener listener = own_.listener_at({address, server.port}, false);
    if (listener == Listener::own || is_allowed_address({address, server.port})) return true;
    has_listener = has_listener || listener == Listener::other;
  }
  if (has_listener) note(method, server);
  return false;
}

bool Network::answer(const Tracee& tracee, const std::string& question) {
  std::istringstream words(question);
  std::string kind;
  words >> kind;
  if (kind == "fenced") return !is_open_;
  if (std::string tracker; kind == "offline" && !is_open_ && words >> tracker) {
    note_refusal(
        view_.layout().refused_sends(),
        {tracker + "'s server", "", "trackers run offline, unless you pass --allow-network '*'", monotonic_seconds()});
    return true;
  }
  if (int descriptor = 0; kind == "download" && words >> descriptor) {
    downloads_.insert(tracee.path_of(descriptor));
    return true;
  }
  if (std::string name, address; kind == "name" && words >> name >> address) {
    const auto [first, last] = names_.equal_range(address);
    if (std::none_of(first, last, [&](const auto& known) { return known.second == name; }))
      names_.emplace(address, name);
    return true;
  }
  Server server;
  std::string method;
  if (!(words >> server.host >> server.port)) return false;
  return kind == "allowed" ? is_allowed(server) : kind == "request" && words >> method && may_request(method, server);
}

}  // namespace dpcheck
