#include "supervisor/workers/socket_link.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <random>
#include <sstream>

#include "os/host.h"
#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

constexpr timeval kTimeToGreet{5, 0};

using HostName = std::array<char, 256>;

struct Greeting {
  std::array<char, 32> secret{};
  int32_t rank = 0;
  HostName host{};
};

HostName own_host() {
  HostName name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

class SocketLink final : public Link {
 public:
  SocketLink(int rank, const std::vector<HostName>& hosts, const std::map<int, Descriptor>& sockets) : rank_(rank) {
    for (const HostName& host : hosts) hosts_.emplace_back(host.data(), strnlen(host.data(), host.size()));
    const int on = 1;
    for (const auto& [peer, socket] : sockets) {
      setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      peers_[peer].socket = socket;
    }
  }
  SocketLink(const SocketLink&) = delete;
  SocketLink& operator=(const SocketLink&) = delete;

  ~SocketLink() override {
    for (auto& [rank, peer] : peers_) {
      pollfd room{peer.socket.get(), POLLOUT, 0};
      while (!peer.closed && peer.sent < peer.outgoing.size() && poll(&room, 1, 1000) > 0) peer.flush();
    }
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  void send(Packet packet) override {
    Peer& peer = peers_.at(packet.peer);
    const uint64_t size = packet.bytes.size();
    peer.outgoing.append(reinterpret_cast<const char*>(&size), sizeof size).append(packet.bytes);
    peer.flush();
  }

  std::optional<Packet> try_receive() override {
    for (auto& [rank, peer] : peers_) {
      peer.flush();
      if (std::optional<std::string> bytes = peer.take()) return Packet{rank, std::move(*bytes)};
      if (peer.closed && !std::exchange(peer.mourned, true))
        throw CannotCheck(fmt::format("rank {} on host {} has gone", rank, hosts_[rank]));
    }
    return std::nullopt;
  }

 private:
  struct Peer {
    Descriptor socket;
    std::string incoming;
    std::string outgoing;
    size_t sent = 0;
    bool closed = false;
    bool mourned = false;

    void flush() {
      while (sent < outgoing.size()) {
        const ssize_t count =
            ::send(socket.get(), outgoing.data() + sent, outgoing.size() - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
        sent = count < 0 ? outgoing.size() : sent + count;  // reading will find that the peer has gone
      }
      outgoing = std::string();
      sent = 0;
    }

    std::optional<std::string> take() {
      uint64_t size = 0;
      for (std::array<char, 1U << 16U> block; true;) {
        if (incoming.size() >= sizeof size) std::memcpy(&size, incoming.data(), sizeof size);
        if (incoming.size() >= sizeof size && incoming.size() - sizeof size >= size) break;
        const ssize_t count = recv(socket.get(), block.data(), block.size(), MSG_DONTWAIT);
        closed = closed || count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
        if (count <= 0) return std::nullopt;
        incoming.append(block.data(), count);
      }
      std::string bytes = incoming.substr(sizeof size, size);
      incoming = incoming.substr(sizeof size + size);
      return bytes;
    }
  };

  int rank_;
  std::vector<std::string> hosts_;
  std::map<int, Peer> peers_;
};

void wait_to_read(const Descriptor& socket, std::chrono::steady_clock::time_point deadline, const std::string& who) {
  for (pollfd ready{socket.get(), POLLIN, 0}; poll(&ready, 1, 100) <= 0;) {
    if (interrupted()) throw Interrupted();
    if (std::chrono::steady_clock::now() > deadline) throw CannotCheck(who + " did not arrive");
  }
}

bool receive_whole(const Descriptor& socket, void* data, size_t size) {
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &kTimeToGreet, sizeof kTimeToGreet);
  return recv(socket.get(), data, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

std::unique_ptr<Link> welcome_ranks(const Launcher& launcher, const Rendezvous& rendezvous) {
  const auto [listener, port] = bind_free_port(launcher.one_host);
  if (listen(listener.get(), launcher.world) != 0) throw_system_error("waiting for the other ranks");
  std::random_device random;
  const std::string secret = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  std::vector<HostName> hosts(launcher.world, own_host());
  const std::string address = launcher.one_host             ? "127.0.0.1"
                              : launcher.first_host.empty() ? hosts[0].data()
                                                            : launcher.first_host;
  rendezvous(fmt::format("{} {} {}", address, port, secret));

  const auto deadline = std::chrono::steady_clock::now() + kTimeToMeet;
  std::map<int, Descriptor> sockets;
  while (std::ssize(sockets) + 1 < launcher.world) {
    wait_to_read(listener, deadline,
                 fmt::format("{} of the {} ranks", launcher.world - 1 - std::ssize(sockets), launcher.world));
    const Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    Greeting greeting;
    if (!receive_whole(socket, &greeting, sizeof greeting) || !std::ranges::equal(greeting.secret, secret) ||
        greeting.rank < 1 || greeting.rank >= launcher.world)
      continue;
    sockets[greeting.rank] = socket;
    hosts[greeting.rank] = greeting.host;
  }
  for (const auto& [rank, socket] : sockets)
    write_all(socket, {reinterpret_cast<const char*>(hosts.data()), hosts.size() * sizeof(HostName)});
  return std::make_unique<SocketLink>(0, hosts, sockets);
}

Descriptor connect_to(const std::string& host, const std::string& port) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found); error != 0)
    throw CannotCheck(fmt::format("rank 0's host {} is unknown: {}", host, gai_strerror(error)));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, &freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connect(made.get(), found->ai_addr, found->ai_addrlen) == 0) return made;
  }
  throw_system_error(fmt::format("reaching rank 0 at {}:{}", host, port));
}

std::unique_ptr<Link> visit_first_rank(const Launcher& launcher, const Rendezvous& rendezvous) {
  std::string host, port, secret;
  std::istringstream(rendezvous("")) >> host >> port >> secret;
  const Descriptor socket = connect_to(host, port);
  Greeting greeting{.rank = launcher.rank, .host = own_host()};
  secret.copy(greeting.secret.data(), greeting.secret.size());
  write_all(socket, {reinterpret_cast<const char*>(&greeting), sizeof greeting});
  wait_to_read(socket, std::chrono::steady_clock::now() + kTimeToMeet, "some of the ranks");
  std::vector<HostName> hosts(launcher.world);
  if (!receive_whole(socket, hosts.data(), hosts.size() * sizeof(HostName))) throw CannotCheck("rank 0 has gone");
  return std::make_unique<SocketLink>(launcher.rank, hosts, std::map<int, Descriptor>{{0, socket}});
}

}  // namespace

std::unique_ptr<Link> join_sockets(const Launcher& launcher, const Rendezvous& rendezvous) {
  return launcher.rank == 0 ? welcome_ranks(launcher, rendezvous) : visit_first_rank(launcher, rendezvous);
}

}  // namespace dpcheck
