#include "os/fence/server.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <memory>
#include <regex>
#include <sstream>

#include "os/descriptor.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

constexpr int kDnsPort = 53;

std::string address_text(const sockaddr* address) {
  const size_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  return internet_server({reinterpret_cast<const char*>(address), size}).value_or(Server()).host;
}

std::set<std::string> name_servers() {
  std::set<std::string> found{"127.0.0.1"};  // where the C library asks if none is listed
  std::ifstream file("/etc/resolv.conf");
  for (std::string line, key, address; std::getline(file, line);) {
    if (std::istringstream(line) >> key >> address && key == "nameserver") found.merge(addresses_of(address));
  }
  return found;
}

}  // namespace

Server parse_server(const std::string& text) {
  if (text == kAnyServer || Server{text}.is_socket_file() || is_address(text)) return {text};
  static const std::regex form(R"((?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?)");
  std::smatch parts;
  if (text.size() > NI_MAXHOST || !std::regex_match(text, parts, form) ||
      (parts[3].matched && (std::stoi(parts[3]) == 0 || std::stoi(parts[3]) > UINT16_MAX)))
    throw BadScenario("--allow-network " + text + ": it takes HOST, HOST:PORT, a socket's absolute path, or *");
  std::string host = parts[1].matched ? parts[1] : parts[2];
  std::ranges::transform(host, host.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return {host, parts[3].matched ? std::stoi(parts[3]) : 0};
}

std::string to_string(const Server& server) {
  if (server.port == 0) return server.host;
  const bool has_colons = server.host.find(':') != std::string::npos;
  return (has_colons ? "[" + server.host + "]" : server.host) + ":" + std::to_string(server.port);
}

std::optional<Server> internet_server(const std::string& address) {
  sockaddr_in four{};
  sockaddr_in6 six{};
  std::memcpy(&four, address.data(), std::min(address.size(), sizeof four));
  std::memcpy(&six, address.data(), std::min(address.size(), sizeof six));
  if (four.sin_family != AF_INET && four.sin_family != AF_INET6) return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (four.sin_family == AF_INET) {
    inet_ntop(AF_INET, &four.sin_addr, text.data(), text.size());
  } else if (IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
    inet_ntop(AF_INET, &six.sin6_addr.s6_addr32[3], text.data(), text.size());
  } else {
    inet_ntop(AF_INET6, &six.sin6_addr, text.data(), text.size());
  }
  return Server{text.data(), ntohs(four.sin_port)};
}

std::set<std::string> addresses_of(const std::string& host) {
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  std::set<std::string> addresses;
  for (const addrinfo* one = first; one != nullptr; one = one->ai_next) addresses.insert(address_text(one->ai_addr));
  return addresses;
}

bool is_address(const std::string& host) {
  in6_addr bytes{};
  return inet_pton(AF_INET, host.c_str(), &bytes) == 1 || inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
}

std::set<std::string> addresses_of_this_host() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_system_error("listing this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::set<std::string> addresses;
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6) addresses.insert(address_text(one->ifa_addr));
  }
  return addresses;
}

bool is_address_of_this_host(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address == "0.0.0.0" || address == "::" ||
         addresses_of_this_host().contains(address);
}

bool is_system_service(const Server& server) {
  if (!server.is_socket_file()) return server.port == kDnsPort && name_servers().contains(server.host);
  static const std::regex known(
      "(/var)?/run/(nscd|nslcd|avahi-daemon|systemd/(resolve|userdb|machine)|samba/winbindd|nvidia[^/]*)/.*|"
      "/var/lib/sss/pipes/nss|/tmp/nvidia-mps/.*|@nvidia.*");
  const char* mps = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
  return std::regex_match(server.host, known) ||
         (mps != nullptr && *mps != '\0' && server.host.starts_with(std::string(mps) + "/"));
}

}  // namespace dpcheck
