#include "os/fence/own_sockets.h"

#include <netinet/in.h>
#include <sys/xattr.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "os/fence/file_view.h"

namespace dpcheck {
namespace {

constexpr size_t kAddressColumn = 1, kStateColumn = 3, kInodeColumn = 9;
constexpr std::string_view kListening = "0A";

// The kernel prints an address as words of eight hex digits, in this host's byte order.
std::string host_in_table(const std::string& digits) {
  std::array<uint32_t, 4> words{0, 0, htonl(0xFFFF), 0};
  const size_t count = std::min(digits.size() / 8, words.size());
  for (size_t i = 0; i < count; ++i) words.at(words.size() - count + i) = std::stoul(digits.substr(8 * i, 8), {}, 16);
  sockaddr_in6 address{.sin6_family = AF_INET6};
  std::ranges::copy(words, std::begin(address.sin6_addr.s6_addr32));
  return internet_server(bytes_of(address))->host;
}

bool is_any_address(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

struct BoundSocket {
  std::string host_digits;
  int port = 0;
  std::string inode;
};

// Of TCP, those that listen.
std::vector<BoundSocket> bound_sockets(bool is_udp) {
  std::vector<BoundSocket> sockets;
  for (const char* version : {"", "6"}) {
    std::ifstream table(std::string(is_udp ? "/proc/net/udp" : "/proc/net/tcp") + version);
    std::string line;
    for (std::getline(table, line); std::getline(table, line);) {
      std::istringstream row(line);
      const std::vector<std::string> cells(std::istream_iterator<std::string>(row), {});
      if (cells.size() <= kInodeColumn || (!is_udp && cells[kStateColumn] != kListening)) continue;
      const std::string& address = cells[kAddressColumn];
      const size_t colon = address.find(':');
      sockets.push_back({address.substr(0, colon), std::stoi(address.substr(colon + 1), {}, 16), cells[kInodeColumn]});
    }
  }
  return sockets;
}

}  // namespace

std::set<int> ports_in_use() {
  std::set<int> ports;
  for (const bool is_udp : {false, true}) {
    for (const BoundSocket& bound : bound_sockets(is_udp)) ports.insert(bound.port);
  }
  return ports;
}

std::string OwnSockets::file_for(const Tracee& tracee, int descriptor) const {
  const std::string link = tracee.path_of(descriptor);
  if (!link.starts_with("socket:[")) throw FileError(ENOTSOCK);
  return folder_ + "/" + link.substr(8, link.size() - 9);
}

void OwnSockets::add(const Tracee& tracee, int descriptor, const std::string& name) const {
  const std::string file = file_for(tracee, descriptor);
  std::ofstream(file, name.empty() ? std::ios::app : std::ios::trunc) << name;
}

std::string OwnSockets::name_of(const Tracee& tracee, int descriptor) const {
  std::ifstream file(file_for(tracee, descriptor));
  return {std::istreambuf_iterator<char>(file), {}};
}

// A socket that a listener has accepted is listed under the listener's name too, so one of the job's is enough.
Listener OwnSockets::listener_at_socket_file(const std::string& name) const {
  Listener found = Listener::none;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    if (!line.ends_with(" " + name)) continue;
    std::istringstream row(line);
    std::string inode;
    for (int column = 0; column < 7; ++column) row >> inode;
    if (std::filesystem::exists(folder_ + "/" + inode)) return Listener::own;
    found = Listener::other;
  }
  return found;
}

Listener OwnSockets::listener_at(const Server& server, bool is_udp) const {
  if (server.is_socket_file()) return listener_at_socket_file(server.host);
  if (!is_address_of_this_host(server.host)) return Listener::other;
  Listener found = Listener::none;
  for (const BoundSocket& bound : bound_sockets(is_udp)) {
    if (bound.port != server.port) continue;
    const std::string host = host_in_table(bound.host_digits);
    if (host != server.host && !is_any_address(host) && !is_any_address(server.host)) continue;
    if (!std::filesystem::exists(folder_ + "/" + bound.inode)) return Listener::other;
    found = Listener::own;
  }
  return found;
}

bool is_udp_socket(const Tracee& tracee, int descriptor) {
  std::array<char, 32> protocol{};
  getxattr(tracee.link_to(descriptor).c_str(), "system.sockprotoname", protocol.data(), protocol.size() - 1);
  return std::string_view(protocol.data()).starts_with("UDP");
}

}  // namespace dpcheck
