// The end on each of the other hosts: see script_hosts.h.
#include <fmt/format.h>
#include <sys/socket.h>

#include <fstream>
#include <thread>

#include "protocol/request.h"
#include "supervisor/workers/script_hosts.h"
#include "supervisor/workers/script_watch.h"

namespace dpcheck {
namespace {

constexpr std::chrono::milliseconds kBetweenPulses{10};

class ScriptHost {
 public:
  explicit ScriptHost(Channel channel) : channel_(std::move(channel)) {}

  // Until the first host hangs up.
  void serve() {
    HostMessage::about_this_host().send(channel_);
    for (;;) {
      const std::optional<HostMessage> message = HostMessage::receive(channel_, processes_ ? 1 : -1);
      try {
        if (message) obey(*message);
        if (processes_) tell();
      } catch (const std::exception& error) {
        processes_.reset();
        HostMessage{{{"kind", "error"}, {"text", error.what()}}}.send(channel_);
        if (message && message->fields.at("kind") == "end") HostMessage{{{"kind", "ended"}}}.send(channel_);
      }
    }
  }

 private:
  std::filesystem::path folder_of(const std::string& place) const {
    return place == "run" ? folder_ : place == "store" ? store_ : store_ / place;
  }

  void obey(const HostMessage& message) {
    const nlohmann::json& fields = message.fields;
    const std::string kind = fields.at("kind");
    if (kind == "prepare") prepare(fields.at("is_first"));
    if (kind == "file") {
      const std::filesystem::path name = std::filesystem::path(fields.at("name").get<std::string>()).filename();
      files_.receive(folder_of(fields.at("place")) / name, read_file(message.file));
    }
    if (kind == "start") start(fields);
    if (kind == "boards" && processes_) boards_.apply(fields.at("slots"));
    if (kind == "ask_to_end" && processes_) processes_->ask_to_end();
    if (kind == "end") end(fields.at("is_whole"));
  }

  void prepare(bool is_first) {
    if (is_first) {
      std::filesystem::remove_all(store_);
      files_ = {};
    }
    folder_ = runs_ / std::to_string(count_++);
    boards_ = BoardMirror(folder_);
    for (const std::filesystem::path& folder : {store_ / "agreed", folder_ / "states"})
      std::filesystem::create_directories(folder);
  }

  void make_fence(const nlohmann::json& order) {
    const bool is_seen = !order.at("is_unseen").get<bool>();
    if (!fence_ || was_seen_ || is_seen) {
      forks_.reset();
      const Permissions allowed{order.at("files"), order.at("servers"), order.at("reads_kept_files"), order.at("peers"),
                                order.at("closed")};
      fence_.emplace(order.at("out").get<std::string>(), order.at("name"), allowed).open(runs_.path());
    }
    was_seen_ = is_seen;
    shares_files_ = fence_->share_files(order.at("written").get<std::string>());
    fence_->patched.clear();
    // Where the disk is shared, the first host has put the edits in place.
    for (const auto& [path, name] : order.value("patched", std::map<std::string, std::string>())) {
      if (!shares_files_) fence_->patched[path] = folder_of("source") / name;
    }
    if (!order.at("keeps_files").get<bool>()) fence_->reset();
  }

  void start(const nlohmann::json& order) {
    nlohmann::json settings = nlohmann::json::parse(std::ifstream(folder_ / "settings.json"));
    settings["store"] = store_;
    files_.receive(folder_ / "settings.json", settings.dump());
    make_fence(order);
    Script script{.command = order.at("command"),
                  .devices = static_cast<Devices>(order.at("devices").get<int>()),
                  .gpus = order.at("gpus"),
                  .gpus_present = order.at("gpus_present"),
                  .processes = order.at("processes"),
                  .nodes = order.at("nodes"),
                  .shares_folders = order.at("shares_folders"),
                  .launcher = order.at("launcher"),
                  .own_node = order.at("node").get<int>(),
                  .first_address = order.at("first_address"),
                  .port = order.at("port"),
                  .gpu_memory = order.at("gpu_memory"),
                  .folder = folder_,
                  .is_unseen = order.at("is_unseen")};
    if (order.at("forks").get<bool>()) script.fork_server = runs_ / fmt::format("forks-{}", to_string(script.devices));
    if (!script.fork_server.empty() && !forks_) forks_.emplace(script, *fence_, store_ / "imports");
    processes_ = start_script(script, &*fence_, folder_);
  }

  void send_files(const std::string& place) {
    files_.send_changes(folder_of(place), [&](const std::filesystem::path& file) {
      if (file.extension() != ".board") HostMessage::with_file(place, file).send(channel_);
    });
  }

  void tell() {
    if (const nlohmann::json slots = boards_.changes(); !slots.empty())
      HostMessage{{{"kind", "boards"}, {"slots", slots}}}.send(channel_);
    const auto now = std::chrono::steady_clock::now();
    if (now < next_pulse_) return;
    next_pulse_ = now + kBetweenPulses;
    if (const std::string why = refusal_of(folder_, &*fence_); !why.empty()) throw CannotCheck(why);
    send_files("agreed");
    const int failure = processes_->reap();
    const Activity activity = activity_in(folder_ / "states");
    HostMessage{{{"kind", "pulse"},
                 {"letters", activity.letters},
                 {"states", activity.states},
                 {"cpu_seconds", activity.cpu_seconds},
                 {"failure", failure},
                 {"runs", processes_->any_runs()}}}
        .send(channel_);
  }

  void end(bool is_whole) {
    processes_.reset();
    for (const char* place : {"run", "store"}) send_files(place);
    // Forks end once their folder has gone.
    std::filesystem::remove_all(folder_);
    if (fence_) fence_->start_python_with("");
    if (fence_ && was_seen_ && !shares_files_) fence_->keep_changes(is_whole, is_whole, store_ / "pretends");
    HostMessage{{{"kind", "ended"}}}.send(channel_);
  }

  Channel channel_;
  TemporaryFolder runs_;
  std::filesystem::path store_ = runs_ / "store";
  std::filesystem::path folder_;
  int count_ = 0;
  FolderMirror files_;
  BoardMirror boards_{""};
  std::optional<Fence> fence_;
  bool was_seen_ = false;
  bool shares_files_ = false;
  std::optional<ScriptForkServer> forks_;
  std::unique_ptr<ScriptProcesses> processes_;
  std::chrono::steady_clock::time_point next_pulse_;
};

class HostThread final : public WorkerProcess {
 public:
  HostThread() {
    Channel far;
    std::tie(near_, far) = Channel::pair();
    thread_ = std::jthread([own = std::move(far)] {
      try {
        ScriptHost(own).serve();
      } catch (const std::exception& error) {
        HostMessage{{{"kind", "error"}, {"text", error.what()}}}.send(own);
      }
      shutdown(own.socket().get(), SHUT_RDWR);
    });
  }

  const Channel& channel() const override { return near_; }
  std::string stacks() override { return ""; }
  Ending end() override { return {}; }

 private:
  std::jthread thread_;
  Channel near_;  // closes first, which ends the thread
};

}  // namespace

std::unique_ptr<WorkerProcess> start_script_host() { return std::make_unique<HostThread>(); }

}  // namespace dpcheck
