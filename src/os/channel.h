// Messages between two processes of one host.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "os/descriptor.h"

namespace dpcheck {

struct Message {
  std::string bytes;
  std::vector<Descriptor> files;
};

class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> pair();

  // False if the other end has gone.
  bool send(const Message& message) const;

  // Blocks. Empty if the other end has gone.
  std::optional<Message> receive() const;

  const Descriptor& socket() const { return socket_; }

 private:
  Descriptor socket_;
};

// A fork server inherits its channel under this number, and takes these orders.
inline constexpr int kServerChannel = 3;
inline constexpr char kForkOrder = 'f';  // with the child's channel and its log; answered with its process id
inline constexpr char kEndOrder = 'e';   // followed by a process id; answered with its wait status

}  // namespace dpcheck
