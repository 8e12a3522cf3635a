#include "supervisor/workers/relay.h"

#include <poll.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/script_hosts.h"

namespace dpcheck {
namespace {

enum class Kind { start, message, ended, finish, stacks };

struct Frame {
  Kind kind = Kind::message;
  int worker = 0;
  int number = 0;
  std::vector<std::string> parts;
};

void send(Link& link, int rank, const Frame& frame) {
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json::array({frame.kind, frame.worker, frame.number, frame.parts}), bytes);
  link.send({rank, std::move(bytes)});
}

std::optional<Frame> try_receive(Link& link) {
  const std::optional<Link::Packet> packet = link.try_receive();
  if (!packet) return std::nullopt;
  const auto json = nlohmann::json::from_cbor(packet->bytes);
  return Frame{json.at(0), json.at(1), json.at(2), json.at(3)};
}

Frame to_frame(int worker, const Message& message) {
  Frame frame{Kind::message, worker, 0, {message.bytes}};
  for (const Descriptor& file : message.files) frame.parts.push_back(read_file(file));
  return frame;
}

Message to_message(const Frame& frame) {
  Message message{frame.parts.at(0)};
  for (size_t i = 1; i < frame.parts.size(); ++i) message.files.push_back(memory_file(frame.parts[i]));
  return message;
}

Frame start_frame(int worker, const Runtime& runtime) {
  std::vector<std::string> parts{runtime.visible_gpus};
  std::ranges::copy(runtime.program, std::back_inserter(parts));
  return {Kind::start, worker,
          4 * static_cast<int>(runtime.language) + (runtime.virtual_gpus ? 2 : 0) + (runtime.one_host ? 1 : 0), parts};
}

Runtime runtime_of(const Frame& frame) {
  return {static_cast<Runtime::Language>(frame.number / 4),
          (frame.number & 2) != 0,
          (frame.number & 1) != 0,
          {frame.parts.begin() + (frame.parts.empty() ? 0 : 1), frame.parts.end()},
          frame.parts.at(0)};
}

bool is_readable(const Channel& channel) {
  pollfd ready{channel.socket().get(), POLLIN, 0};
  return poll(&ready, 1, 0) > 0;
}

// A Link has nothing to wait on, so both ends poll.
void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(500)); }

}  // namespace

class RemoteWorkers::Proxy final : public WorkerProcess {
 public:
  Proxy(RemoteWorkers& owner, int id, Channel channel, std::shared_ptr<Ending> ending)
      : owner_(owner), id_(id), channel_(std::move(channel)), ending_(std::move(ending)) {}

  const Channel& channel() const override { return channel_; }

  std::string stacks() override { return owner_.ask_for_stacks(id_); }

  // The relay ends the worker when it sees the channel close.
  Ending end() override {
    channel_ = {};
    const std::scoped_lock lock(owner_.mutex_);
    return *ending_;
  }

 private:
  RemoteWorkers& owner_;
  int id_;
  Channel channel_;
  std::shared_ptr<Ending> ending_;
};

RemoteWorkers::RemoteWorkers(Link& link) : link_(link), thread_([this](const std::stop_token& stop) { relay(stop); }) {}

std::unique_ptr<WorkerProcess> RemoteWorkers::start(int rank, const Runtime& runtime) {
  auto [near, far] = Channel::pair();
  auto ending = std::make_shared<Ending>(Ending{SIGKILL, ""});
  const std::scoped_lock lock(mutex_);
  routes_[next_id_] = {rank, far, ending};
  send(link_, rank, start_frame(next_id_, runtime));
  return std::make_unique<Proxy>(*this, next_id_++, near, ending);
}

std::string RemoteWorkers::broken() {
  const std::scoped_lock lock(mutex_);
  return broken_;
}

std::string RemoteWorkers::ask_for_stacks(int worker) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(15);
  for (bool asked = false; std::chrono::steady_clock::now() < deadline; pause_briefly()) {
    const std::scoped_lock lock(mutex_);
    const auto route = routes_.find(worker);
    if (route == routes_.end()) break;
    if (route->second.stacks) return *route->second.stacks;
    if (!std::exchange(asked, true)) send(link_, route->second.rank, {Kind::stacks, worker});
  }
  return "its host gave no stacks\n";
}

void RemoteWorkers::relay(const std::stop_token& stop) {
  for (; !stop.stop_requested(); pause_briefly()) {
    const std::scoped_lock lock(mutex_);
    try {
      while (const std::optional<Frame> frame = try_receive(link_)) {
        const auto route = routes_.find(frame->worker);
        if (route == routes_.end()) continue;
        if (frame->kind == Kind::message) {
          route->second.channel.send(to_message(*frame));
        } else if (frame->kind == Kind::stacks) {
          route->second.stacks = frame->parts.at(0);
        } else {
          *route->second.ending = {frame->number, frame->parts.at(0)};
          routes_.erase(route);
        }
      }
      std::erase_if(routes_, [&](const auto& entry) {
        const auto& [id, route] = entry;
        if (!is_readable(route.channel)) return false;
        const std::optional<Message> message = route.channel.receive();
        send(link_, route.rank, message ? to_frame(id, *message) : Frame{Kind::ended, id});
        return !message;
      });
    } catch (const std::exception& error) {
      broken_ = error.what();
      for (const auto& [id, route] : routes_) *route.ending = {kLostWorker, error.what()};
      routes_.clear();
    }
  }
}

void RemoteWorkers::finish(int status) {
  thread_.request_stop();
  thread_.join();
  for (int rank = 1; rank < std::ssize(link_.hosts()); ++rank) send(link_, rank, {Kind::finish, 0, status});
}

int host_workers(Link& link) {
  ForkServers servers;
  std::map<int, std::unique_ptr<WorkerProcess>> workers;
  // After an interrupt, rank 0 still has its reports to write, and the launcher ends all ranks with the first.
  for (;; pause_briefly()) {
    while (const std::optional<Frame> frame = try_receive(link)) {
      if (frame->kind == Kind::finish) return frame->number;
      if (frame->kind == Kind::ended) workers.erase(frame->worker);
      if (frame->kind == Kind::message && workers.contains(frame->worker))
        workers[frame->worker]->channel().send(to_message(*frame));
      if (frame->kind == Kind::stacks && workers.contains(frame->worker))
        send(link, 0, {Kind::stacks, frame->worker, 0, {workers[frame->worker]->stacks()}});
      if (frame->kind != Kind::start) continue;
      try {
        const Runtime runtime = runtime_of(*frame);
        workers.emplace(frame->worker, runtime.language == Runtime::Language::script_host ? start_script_host()
                                                                                          : servers.start(runtime));
      } catch (const std::exception& error) {
        send(link, 0, {Kind::ended, frame->worker, kLostWorker, {link.hosts()[link.rank()] + ": " + error.what()}});
      }
    }
    std::erase_if(workers, [&](const auto& entry) {
      const auto& [id, worker] = entry;
      if (!is_readable(worker->channel())) return false;
      const std::optional<Message> message = worker->channel().receive();
      const Ending ending = message ? Ending() : worker->end();
      send(link, 0, message ? to_frame(id, *message) : Frame{Kind::ended, id, ending.wait_status, {ending.log}});
      return !message;
    });
  }
}

}  // namespace dpcheck
