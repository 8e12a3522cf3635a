#include "supervisor/workers/script_hosts.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <thread>

#include "os/fence/own_sockets.h"
#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {

bool HostMessage::send(const Channel& channel) const {
  Message message;
  nlohmann::json::to_cbor(fields, message.bytes);
  if (file) message.files.push_back(file);
  return channel.send(message);
}

std::optional<HostMessage> HostMessage::receive(const Channel& channel, int milliseconds) {
  pollfd ready{channel.socket().get(), POLLIN, 0};
  if (poll(&ready, 1, milliseconds) <= 0) return std::nullopt;
  const std::optional<Message> message = channel.receive();
  if (!message) throw CannotCheck("it no longer answers");
  return HostMessage{nlohmann::json::from_cbor(message->bytes),
                     message->files.empty() ? Descriptor() : message->files[0]};
}

HostMessage HostMessage::with_file(const std::string& place, const std::filesystem::path& file) {
  const int number = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  return {{{"kind", "file"}, {"place", place}, {"name", file.filename()}},
          number < 0 ? memory_file() : Descriptor(number)};
}

HostMessage HostMessage::about_this_host() {
  const std::set<std::string> addresses = addresses_of_this_host();
  std::vector<std::string> closed;
  for (const int port : ports_in_use()) {
    for (const std::string& address : addresses) closed.push_back(to_string(Server{address, port}));
  }
  return {{{"kind", "hello"}, {"peers", addresses}, {"closed", closed}}};
}

class OtherHosts::Run final : public ScriptProcesses {
 public:
  Run(OtherHosts& owner, std::unique_ptr<ScriptProcesses> own, const Script& script)
      : owner_(owner),
        own_(std::move(own)),
        folder_(script.folder),
        pulses_(owner.hosts_.size()),
        boards_(script.folder),
        thread_([this](const std::stop_token& stop) { pump(stop); }) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() override {
    try {
      end(false);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whatever ends the run early says why
    }
  }

  int reap() override {
    const std::scoped_lock lock(mutex_);
    if (!lost_.empty()) throw CannotCheck(lost_);
    int failure = own_->reap();
    for (const Pulse& pulse : pulses_) failure = failure != 0 ? failure : pulse.failure;
    return failure;
  }

  bool any_runs() const override {
    const std::scoped_lock lock(mutex_);
    return own_->any_runs() || std::ranges::any_of(pulses_, &Pulse::runs);
  }

  void ask_to_end() override {
    own_->ask_to_end();
    const std::scoped_lock lock(mutex_);
    send_to_all({{{"kind", "ask_to_end"}}});
  }

  Activity activity_elsewhere() const override {
    const std::scoped_lock lock(mutex_);
    Activity all;
    for (const Pulse& pulse : pulses_)
      all = {all.letters + pulse.activity.letters, all.states + pulse.activity.states,
             all.cpu_seconds + pulse.activity.cpu_seconds};
    return all;
  }

  void collect() override { end(!interrupted() && reap() == 0); }

 private:
  struct Pulse {
    Activity activity;
    int failure = 0;
    bool runs = true;
    bool has_ended = false;
  };

  void send_to_all(const HostMessage& message, const Host* except = nullptr) const {
    for (const Host& host : owner_.hosts_) {
      if (&host != except) message.send(host.process->channel());
    }
  }

  void take(size_t index, const HostMessage& message) {
    Host& host = owner_.hosts_[index];
    const nlohmann::json& fields = message.fields;
    if (fields.at("kind") == "boards") {
      boards_.apply(fields.at("slots"));
      send_to_all(message, &host);
    } else if (fields.at("kind") == "pulse") {
      pulses_[index] = {{fields.at("letters"), fields.at("states"), fields.at("cpu_seconds")},
                        fields.at("failure"),
                        fields.at("runs")};
    } else if (fields.at("kind") == "file") {
      const std::filesystem::path name = std::filesystem::path(fields.at("name").get<std::string>()).filename();
      const std::filesystem::path& store = owner_.next_run.store;
      const std::string place = fields.at("place");
      // Processes on two hosts may have one id.
      const std::string own_name = fmt::format("node{}-{}", index + 1, name.string());
      host.store.receive(place == "run"     ? folder_ / (name.has_extension() ? own_name : name.string())
                         : place == "store" ? store / name
                                            : store / place / name,
                         read_file(message.file));
    } else if (fields.at("kind") == "ended") {
      pulses_[index] = {.runs = false, .has_ended = true};
    } else if (fields.at("kind") == "error") {
      lost_ = fmt::format("on host {}: {}", host.name, fields.at("text").get<std::string>());
    }
  }

  void exchange() {
    const std::scoped_lock lock(mutex_);
    if (const nlohmann::json slots = boards_.changes(); !slots.empty())
      send_to_all({{{"kind", "boards"}, {"slots", slots}}});
    for (size_t index = 0; index < pulses_.size(); ++index) {
      Host& host = owner_.hosts_[index];
      const Channel& channel = host.process->channel();
      try {
        host.store.send_changes(owner_.next_run.store / "agreed",
                                [&](const auto& file) { HostMessage::with_file("agreed", file).send(channel); });
        while (const auto message = pulses_[index].has_ended ? std::nullopt : HostMessage::receive(channel, 0))
          take(index, *message);
      } catch (const std::exception& error) {
        pulses_[index].has_ended = true;
        if (lost_.empty()) lost_ = host.describe_loss(error);
      }
    }
  }

  void pump(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(500))) exchange();
  }

  // With `is_whole`, nothing has cut the run short.
  void end(bool is_whole) {
    if (!thread_.joinable()) return;
    thread_.request_stop();
    thread_.join();
    send_to_all({{{"kind", "end"}, {"is_whole", is_whole}}});
    for (; !std::ranges::all_of(pulses_, &Pulse::has_ended); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
      exchange();
    if (!lost_.empty()) throw CannotCheck(lost_);
  }

  OtherHosts& owner_;
  std::unique_ptr<ScriptProcesses> own_;
  std::filesystem::path folder_;
  mutable std::mutex mutex_;
  std::vector<Pulse> pulses_;
  BoardMirror boards_;
  std::string lost_;
  std::jthread thread_;
};

std::string OtherHosts::Host::describe_loss(const std::exception& error) const {
  const std::string log = process->end().log;
  return fmt::format("host {} was lost: {}", name, log.empty() ? error.what() : log);
}

OtherHosts::OtherHosts(Cluster& cluster) {
  const auto add_reach = [&](const HostMessage& hello) {
    if (hello.fields.at("kind") == "error") throw CannotCheck(hello.fields.at("text"));
    for (const std::string peer : hello.fields.at("peers")) reach_.peers.push_back(peer);
    for (const std::string server : hello.fields.at("closed")) reach_.closed.push_back(server);
  };
  add_reach(HostMessage::about_this_host());
  for (int rank = 1; rank < cluster.world(); ++rank) {
    if (cluster.local_rank(rank) > 0) continue;
    Host& host =
        hosts_.emplace_back(Host{cluster.host_of(rank), cluster.start(rank, {Runtime::Language::script_host})});
    try {
      add_reach(HostMessage::receive(host.process->channel(), -1).value());
    } catch (const std::exception& error) {
      throw CannotCheck(host.describe_loss(error));
    }
  }
}

void OtherHosts::open_to(Permissions& allowed) const {
  std::tie(allowed.peers, allowed.closed) = std::tie(reach_.peers, reach_.closed);
}

std::unique_ptr<ScriptProcesses> OtherHosts::join(std::unique_ptr<ScriptProcesses> own, const Script& script,
                                                  const Fence& fence) {
  const Permissions& allowed = next_run.allowed;
  nlohmann::json order{{"kind", "start"},
                       {"command", script.command},
                       {"devices", static_cast<int>(script.devices)},  // its own conversion belongs to protocol/
                       {"gpus", script.gpus},
                       {"gpus_present", script.gpus_present},
                       {"processes", script.processes},
                       {"nodes", script.nodes},
                       {"shares_folders", script.shares_folders},
                       {"launcher", script.launcher},
                       {"first_address", script.first_address},
                       {"port", script.port},
                       {"gpu_memory", script.gpu_memory},
                       {"is_unseen", script.is_unseen},
                       {"forks", !script.fork_server.empty() && !next_run.is_first},
                       {"out", next_run.out},
                       {"name", next_run.name},
                       {"files", allowed.files},
                       {"servers", allowed.servers},
                       {"peers", reach_.peers},
                       {"closed", reach_.closed},
                       {"reads_kept_files", allowed.reads_kept_files},
                       {"keeps_files", next_run.keeps_files},
                       {"written", fence.layout().written}};
  for (const auto& [path, copy] : fence.patched) order["patched"][path] = std::filesystem::path(copy).filename();
  for (size_t index = 0; index < hosts_.size(); ++index) {
    const Channel& channel = hosts_[index].process->channel();
    const auto sender = [&](const std::string& place) {
      return
          [&channel, place](const std::filesystem::path& file) { HostMessage::with_file(place, file).send(channel); };
    };
    HostMessage{{{"kind", "prepare"}, {"is_first", next_run.is_first}}}.send(channel);
    if (next_run.is_first) hosts_[index].store = {};
    hosts_[index].store.send_changes(next_run.store, sender("store"));
    for (const char* name : {"request", "settings.json", "samples"}) {
      if (std::filesystem::exists(script.folder / name)) sender("run")(script.folder / name);
    }
    for (const auto& [path, copy] : fence.patched) sender("source")(copy);
    order["node"] = index + 1;
    HostMessage{order}.send(channel);
  }
  return std::make_unique<Run>(*this, std::move(own), script);
}

}  // namespace dpcheck
