#include "supervisor/workers/fork_servers.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "os/cpu_time.h"
#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/stacks.h"

namespace dpcheck {
namespace {

constexpr size_t kLogTail = 6000;

std::vector<std::string> command_for(const Runtime& runtime) {
  if (runtime.language == Runtime::Language::program) return runtime.program;
  std::vector<std::string> command = runtime.language == Runtime::Language::python
                                         ? python_command("dpcheck._worker")
                                         : std::vector<std::string>{engine_folder() / "dpcheck-worker"};
  command.emplace_back(runtime.virtual_gpus ? "virtual" : "real");
  command.insert(command.begin(), runtime.program.begin(), runtime.program.end());
  return command;
}

std::vector<std::string> environment_for(const Runtime& runtime) {
  std::vector<std::string> variables = child_environment();
  const auto unless_set = [&](const char* name, const std::string& value) {
    if (std::getenv(name) == nullptr) variables.push_back(fmt::format("{}={}", name, value));
  };
  if (!runtime.visible_gpus.empty())
    variables.insert(variables.begin(), "CUDA_VISIBLE_DEVICES=" + runtime.visible_gpus);
  // Threads that spin while they wait would starve the other ranks.
  unless_set("OMP_WAIT_POLICY", "PASSIVE");
  // A large tensor is fresh memory each time, and huge pages spare most of its page faults.
  unless_set("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
  if (runtime.one_host) {
    unless_set("GLOO_SOCKET_IFNAME", "lo");
    unless_set("NCCL_SOCKET_IFNAME", "lo");
  }
  if (runtime.language == Runtime::Language::program) {
    variables.push_back(fmt::format("DPCHECK_SERVE={}", runtime.virtual_gpus ? "virtual" : "real"));
    // The program may use LibTorch before it serves, and LibTorch looks for its GPUs only once.
    if (runtime.virtual_gpus) unless_set("LD_PRELOAD", engine_folder() / "libdpcheck_virtual_gpu.so");
  }
  return variables;
}

}  // namespace

class ForkServer {
 public:
  explicit ForkServer(const Runtime& runtime) : log_(memory_file()) {
    auto [ours, theirs] = Channel::pair();
    orders_ = ours;
    const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
    // A session of its own keeps Ctrl-C for the supervisor.
    process_ = spawn(
        {command_for(runtime),
         environment_for(runtime),
         {{STDIN_FILENO, nothing}, {STDOUT_FILENO, log_}, {STDERR_FILENO, log_}, {kServerChannel, theirs.socket()}},
         /*own_session=*/true});
  }
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;

  // Every worker holds on to its server, so none is left by now.
  ~ForkServer() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  // Empty if the server has died.
  std::optional<int> order(const Message& message) {
    const std::scoped_lock lock(mutex_);
    orders_.send(message);
    pollfd answered{orders_.socket().get(), POLLIN, 0};
    while (poll(&answered, 1, 100) <= 0) {
      if (interrupted() && !loaded_) throw Interrupted();
    }
    loaded_ = true;
    const std::optional<Message> answer = orders_.receive();
    return answer ? std::optional(std::stoi(answer->bytes)) : std::nullopt;
  }

  bool has_ended() const {
    pollfd closed{orders_.socket().get(), POLLRDHUP, 0};
    return loaded_ && poll(&closed, 1, 0) > 0;
  }

  std::string log() const { return read_file(log_, kLogTail); }

 private:
  Descriptor log_;
  Channel orders_;
  pid_t process_ = 0;
  std::mutex mutex_;
  std::atomic<bool> loaded_ = false;
};

namespace {

class LocalWorker final : public WorkerProcess {
 public:
  LocalWorker(std::shared_ptr<ForkServer> server, const Runtime& runtime)
      : server_(std::move(server)), is_python_(runtime.language == Runtime::Language::python) {
    auto [ours, theirs] = Channel::pair();
    channel_ = ours;
    process_ = server_->order({{kForkOrder}, {theirs.socket(), log_}}).value_or(-1);
    if (process_ <= 0) throw CannotCheck("a worker could not be started:\n" + server_->log());
  }
  LocalWorker(const LocalWorker&) = delete;
  LocalWorker& operator=(const LocalWorker&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a server that has forked is loaded, and is not interrupted
  ~LocalWorker() override { reap(); }

  const Channel& channel() const override { return channel_; }

  std::string stacks() override { return process_ > 0 ? take_stacks(process_, is_python_, log_, kLogTail) : ""; }

  Ending end() override {
    const int status = reap();
    return {status, read_file(log_, kLogTail)};
  }

  double cpu_seconds() const override { return cpu_seconds_of(process_).value_or(0); }

 private:
  int reap() {
    if (process_ <= 0) return 0;
    return server_->order({kEndOrder + std::to_string(std::exchange(process_, 0))}).value_or(SIGKILL);
  }

  std::shared_ptr<ForkServer> server_;
  bool is_python_;
  Descriptor log_ = memory_file();
  Channel channel_;
  pid_t process_ = 0;
};

}  // namespace

std::shared_ptr<ForkServer> ForkServers::server_for(const Runtime& runtime) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<ForkServer>& server = servers_[runtime];
  if (!server || server->has_ended()) server = std::make_shared<ForkServer>(runtime);
  return server;
}

std::unique_ptr<WorkerProcess> ForkServers::start(const Runtime& runtime) {
  return std::make_unique<LocalWorker>(server_for(runtime), runtime);
}

}  // namespace dpcheck
