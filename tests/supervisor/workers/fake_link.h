#pragma once

#include <deque>
#include <stdexcept>
#include <utility>

#include "supervisor/workers/link.h"

namespace dpcheck {

// Rank 0 of a launcher. It starts one worker, which answers each message with the same.
class FakeLink final : public Link {
 public:
  explicit FakeLink(std::vector<std::string> hosts) : hosts_(std::move(hosts)) {}

  int rank() const override { return 0; }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  void send(Packet packet) override {
    peers.push_back(packet.peer);
    if (peers.size() == 1) return;  // the order to start
    if (broken) throw std::runtime_error("the link is down");
    echoes_.push_back(std::move(packet));
  }

  std::optional<Packet> try_receive() override {
    if (echoes_.empty()) return std::nullopt;
    Packet packet = echoes_.front();
    echoes_.pop_front();
    return packet;
  }

  std::vector<int> peers;  // of all that was sent
  bool broken = false;

 private:
  std::vector<std::string> hosts_;
  std::deque<Packet> echoes_;
};

}  // namespace dpcheck
