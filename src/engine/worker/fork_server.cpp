#include <execinfo.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <set>

#include "engine/worker/serve.h"

namespace dpcheck {
namespace {

// A child is reaped only here, so its id cannot have passed to another process. Its group holds its DataLoaders.
int end_child(pid_t child) {
  kill(-child, SIGKILL);
  kill(child, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

// The watchdog sends the signal to every thread. Each prints its stack in turn, and an empty line after it.
void print_stack(int /*signal*/) {
  static std::atomic_flag printing;
  const int saved_errno = errno;
  std::array<void*, 128> frames{};
  const int count = backtrace(frames.data(), frames.size());
  while (printing.test_and_set()) sched_yield();
  backtrace_symbols_fd(frames.data(), count, STDERR_FILENO);
  std::ignore = write(STDERR_FILENO, "\n", 1);
  printing.clear();
  errno = saved_errno;
}

void become_worker(const Descriptor& log) {
  void* frame = nullptr;
  backtrace(&frame, 1);  // its first call loads a library, which a handler must not
  std::signal(SIGUSR2, print_stack);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);
}

}  // namespace

Channel serve_forks(const std::function<pid_t()>& fork_process) {
  fcntl(kServerChannel, F_SETFD, FD_CLOEXEC);
  const Channel orders{Descriptor(kServerChannel)};
  std::set<pid_t> children;
  while (const std::optional<Message> order = orders.receive()) {
    if (order->bytes.front() == kEndOrder) {
      const pid_t child = std::stoi(order->bytes.substr(1));
      orders.send({std::to_string(children.erase(child) > 0 ? end_child(child) : 0)});
      continue;
    }
    const pid_t child = fork_process();
    if (child == 0) {
      become_worker(order->files.at(1));
      return Channel(order->files.at(0));
    }
    if (child > 0) children.insert(child);
    orders.send({std::to_string(child)});
  }
  for (const pid_t child : children) end_child(child);
  _exit(0);
}

}  // namespace dpcheck
