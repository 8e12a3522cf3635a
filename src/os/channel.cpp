#include "os/channel.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace dpcheck {
namespace {

struct Header {
  uint64_t bytes = 0;
  uint64_t files = 0;
};

bool send_all(int socket, const char* data, size_t size) {
  while (size > 0) {
    const ssize_t sent = ::send(socket, data, size, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return false;
    data += sent;
    size -= sent;
  }
  return true;
}

bool receive_all(int socket, char* data, size_t size) {
  while (size > 0) {
    const ssize_t received = recv(socket, data, size, 0);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return false;
    data += received;
    size -= received;
  }
  return true;
}

// A descriptor travels beside one byte of data.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

bool send_file(int socket, int file) {
  Envelope envelope;
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(rights), &file, sizeof(int));
  return TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == 1;
}

Descriptor receive_file(int socket) {
  Envelope envelope;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC)) != 1) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights == nullptr) return {};
  int file = -1;
  std::memcpy(&file, CMSG_DATA(rights), sizeof(int));
  return Descriptor(file);
}

}  // namespace

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_system_error("opening a channel");
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

bool Channel::send(const Message& message) const {
  const Header header{message.bytes.size(), message.files.size()};
  bool sent = send_all(socket_.get(), reinterpret_cast<const char*>(&header), sizeof header) &&
              send_all(socket_.get(), message.bytes.data(), message.bytes.size());
  for (const Descriptor& file : message.files) sent = sent && send_file(socket_.get(), file.get());
  return sent;
}

std::optional<Message> Channel::receive() const {
  Header header;
  if (!receive_all(socket_.get(), reinterpret_cast<char*>(&header), sizeof header)) return std::nullopt;
  Message message;
  // Users' code can write to any descriptor, so memory follows what arrives and not what the header promises.
  while (message.bytes.size() < header.bytes) {
    const size_t done = message.bytes.size();
    message.bytes.resize(done + std::min<uint64_t>(header.bytes - done, uint64_t{1} << 24U));
    if (!receive_all(socket_.get(), &message.bytes[done], message.bytes.size() - done)) return std::nullopt;
  }
  while (message.files.size() < header.files) {
    if (!message.files.emplace_back(receive_file(socket_.get()))) return std::nullopt;
  }
  return message;
}

}  // namespace dpcheck
