#include "supervisor/workers/heartbeat.h"

#include <fmt/format.h>

#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "protocol/request.h"

namespace dpcheck {
namespace {

using Seconds = std::chrono::duration<double>;

// The last byte of a packet.
constexpr char kBeat = 'b';
constexpr char kData = 'd';

class HeartbeatLink final : public Link {
 public:
  HeartbeatLink(std::unique_ptr<Link> link, Seconds longest_silence)
      : rank_(link->rank()), hosts_(link->hosts()), longest_silence_(longest_silence) {
    for (int peer = 0; peer < std::ssize(hosts_); ++peer) {
      if ((peer == 0) != (rank_ == 0)) shared_->silence[peer] = {};
    }
    shared_->link = std::move(link);
    thread_ = std::thread([shared = shared_] { pump(*shared); });
  }
  HeartbeatLink(const HeartbeatLink&) = delete;
  HeartbeatLink& operator=(const HeartbeatLink&) = delete;

  ~HeartbeatLink() override {
    {
      const std::scoped_lock lock(shared_->mutex);
      shared_->closing = true;
      shared_->abandoned = went_silent_;
    }
    if (!went_silent_) {
      thread_.join();
      return;
    }
    // MPI would wait for the silent rank for ever, in the thread or in closing. The others get a moment for their last
    // word.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    thread_.detach();
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  void send(Packet packet) override {
    packet.bytes += kData;
    const std::scoped_lock lock(shared_->mutex);
    shared_->outgoing.push_back(std::move(packet));
  }

  std::optional<Packet> try_receive() override {
    const std::scoped_lock lock(shared_->mutex);
    if (!shared_->incoming.empty()) {
      Packet packet = std::move(shared_->incoming.front());
      shared_->incoming.pop_front();
      return packet;
    }
    // Time in which this process itself stood still does not count.
    const Clock::time_point now = Clock::now();
    const Seconds passed = std::min<Seconds>(now - std::exchange(looked_, now), kPeriod);
    for (auto& [peer, silence] : shared_->silence) {
      silence += passed;
      if (silence < longest_silence_ || !shared_->error.empty()) continue;
      went_silent_ = true;
      shared_->error =
          fmt::format("rank {} on host {} has been silent for {:.0f} s", peer, hosts_[peer], silence.count());
    }
    if (!shared_->error.empty()) throw CannotCheck(shared_->error);
    return std::nullopt;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kPeriod{1};

  struct Shared {
    std::unique_ptr<Link> link;  // only the pump uses it
    std::mutex mutex;
    std::deque<Packet> outgoing;
    std::deque<Packet> incoming;
    std::map<int, Seconds> silence;
    std::string error;
    bool closing = false;
    bool abandoned = false;
  };

  static void note_arrival(Shared& shared, Packet packet) {
    const char kind = packet.bytes.empty() ? kBeat : packet.bytes.back();
    packet.bytes.resize(std::max<size_t>(packet.bytes.size(), 1) - 1);
    if (kind != kData && packet.bytes != DPCHECK_VERSION) {
      throw CannotCheck(fmt::format("host {} has dpcheck {:.20}, and this one has " DPCHECK_VERSION,
                                    shared.link->hosts().at(packet.peer), packet.bytes));
    }
    const std::scoped_lock lock(shared.mutex);
    shared.silence[packet.peer] = {};
    if (kind == kData) shared.incoming.push_back(std::move(packet));
  }

  // MPI has nothing to wait on, so this polls.
  static void pump(Shared& shared) {
    Clock::time_point next_beat;
    for (bool closing = false; !closing; std::this_thread::sleep_for(std::chrono::microseconds(500))) {
      std::deque<Packet> packets;
      {
        const std::scoped_lock lock(shared.mutex);
        closing = shared.closing;
        packets.swap(shared.outgoing);
        if (!closing && Clock::now() >= next_beat) {
          next_beat = Clock::now() + kPeriod;
          for (const auto& [peer, silence] : shared.silence)
            packets.push_front({peer, std::string(DPCHECK_VERSION) + kBeat});
        }
      }
      try {
        for (Packet& packet : packets) shared.link->send(std::move(packet));
        while (std::optional<Packet> packet = shared.link->try_receive()) note_arrival(shared, std::move(*packet));
      } catch (const std::exception& error) {
        const std::scoped_lock lock(shared.mutex);
        if (shared.error.empty()) shared.error = error.what();
      }
    }
    if (shared.abandoned) std::ignore = shared.link.release();
  }

  int rank_;
  std::vector<std::string> hosts_;
  Seconds longest_silence_;
  Clock::time_point looked_ = Clock::now();
  bool went_silent_ = false;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Link> with_heartbeat(std::unique_ptr<Link> link, std::chrono::duration<double> longest_silence) {
  return std::make_unique<HeartbeatLink>(std::move(link), longest_silence);
}

}  // namespace dpcheck
