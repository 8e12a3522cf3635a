#include "os/fence/keeper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <functional>
#include <thread>

#include "os/channel.h"
#include "os/fence/diverter.h"
#include "os/fence/landlock.h"
#include "os/spawn.h"

namespace dpcheck {
namespace {

// With EXITKILL, no process of the script survives its keeper.
constexpr long kTraceOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                               PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL;
constexpr int kEndOfCall = SIGTRAP | 0x80;
constexpr int kCannotStart = 127;

// Returns 0 in the child, once it is traced if it is to be. Returns -1 if it could not be.
pid_t fork_traced(bool traced) {
  std::array<int, 2> gate{};
  if (pipe2(gate.data(), O_CLOEXEC) != 0) throw_system_error("making a pipe");
  const Descriptor waiting(gate[0]);
  Descriptor opening(gate[1]);
  const pid_t child = fork();
  if (child < 0) throw_system_error("starting the script");
  if (child == 0) {
    opening = {};
    if (char go = 0; TEMP_FAILURE_RETRY(read(waiting.get(), &go, 1)) != 1) _exit(kCannotStart);
    return 0;
  }
  if (traced && ptrace(PTRACE_SEIZE, child, 0, kTraceOptions) != 0) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    return -1;
  }
  write_all(opening, "!");
  return child;
}

[[noreturn]] void become(const std::optional<FenceLayout>& fence, std::vector<std::string> command) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (fence) {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    refuse_other_writes(*fence);
    if (!filter_file_calls()) throw_system_error("filtering the script's system calls");
  }
  execvp(command.front().c_str(), c_strings(command).data());
  throw_system_error("starting " + command.front());
}

// Ctrl-C reaches the script by itself, and is the script's to handle.
void watch_owner(pid_t owner, pid_t child, sigset_t signals) {
  for (const timespec pause{0, 100'000'000};;) {
    const int caught = sigtimedwait(&signals, nullptr, &pause);
    if (caught == SIGTERM) kill(child, SIGTERM);
    if (caught == kEndScriptSignal || getppid() != owner) kill(child, SIGKILL);
  }
}

// Returns the child's wait status.
int trace_until_end(pid_t child, pid_t awaited, const std::function<void(Tracee&)>& divert) {
  std::map<pid_t, Tracee> in_call;
  for (;;) {
    int status = 0;
    const pid_t thread = TEMP_FAILURE_RETRY(waitpid(awaited, &status, __WALL));
    if (thread < 0) throw_system_error("waiting for the script");
    auto earlier = in_call.extract(thread);
    if (!WIFSTOPPED(status)) {
      if (thread == child) return status;
      continue;
    }
    const int event = status >> 16;
    const int signal = WSTOPSIG(status);
    if (event == PTRACE_EVENT_SECCOMP) {
      Tracee tracee(thread);
      divert(tracee);
      if (tracee.resume()) in_call.emplace(thread, tracee);
    } else if (signal == kEndOfCall && earlier && earlier.mapped().pass_entry()) {
      in_call.insert(std::move(earlier));
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, 0, 0);  // stopped, as by Ctrl-Z
    } else {
      if (signal == kEndOfCall && earlier) earlier.mapped().finish();
      ptrace(PTRACE_CONT, thread, 0, event != 0 || signal == kEndOfCall ? 0 : signal);
    }
  }
}

// This process adopts orphans, so killing its children over and over reaches every descendant.
void end_descendants() {
  do {
    std::ifstream children("/proc/self/task/" + std::to_string(getpid()) + "/children");
    for (pid_t child = 0; children >> child;) kill(child, SIGKILL);
    usleep(1000);
    while (waitpid(-1, nullptr, __WALL | WNOHANG) > 0) {
    }
  } while (waitpid(-1, nullptr, __WALL | WNOHANG) >= 0);
}

[[noreturn]] void end_with(int status) {
  if (WIFSIGNALED(status)) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t none{};
    std::signal(WTERMSIG(status), SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    raise(WTERMSIG(status));
  }
  _exit(WEXITSTATUS(status));
}

}  // namespace

void keep(const std::optional<FenceLayout>& fence, pid_t owner, std::vector<std::string> command) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  sigset_t signals{};
  sigset_t before{};
  for (const int number : {SIGINT, SIGHUP, SIGQUIT, SIGTERM, kEndScriptSignal}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const pid_t child = fork_traced(fence.has_value());
  if (child < 0) throw_system_error("tracing the script");
  if (child == 0) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    become(fence, std::move(command));
  }
  close(kServerChannel);  // a fork server's end must close it
  std::thread(watch_owner, owner, child, signals).detach();
  std::optional<Diverter> diverter(fence);
  const int status = trace_until_end(child, -1, [&](Tracee& tracee) { diverter->divert(tracee); });
  end_descendants();
  if (diverter) diverter->finish();
  end_with(status);
}

// A call is really diverted, since sandboxes may accept the filter and lack another part.
std::string fence_obstacle() {
  constexpr int kNoFilter = 1, kNotDiverted = 2;
  constexpr const char* kMissing = "/proc/dpcheck";
  const pid_t child = fork_traced(true);
  if (child == 0) _exit(!filter_file_calls() ? kNoFilter : chdir(kMissing) != 0 ? kNotDiverted : 0);
  if (child < 0) return "this system does not let a process trace its children (ptrace)";
  const int status = trace_until_end(child, child, [&](Tracee& tracee) {
    try {
      if (tracee.read_path(tracee.argument(0)) == kMissing) tracee.point_argument_at(0, tracee.path_of(AT_FDCWD));
    } catch (const FileError& error) {
      tracee.answer(-error.number);
    }
  });
  if (status == W_EXITCODE(kNoFilter, 0)) return "this system does not let a process filter its system calls (seccomp)";
  if (status != 0) return "this system does not let a tracer change its child's system calls (ptrace)";
  return std::ifstream("/proc/net/tcp") ? "" : "this system does not say who listens on its ports (/proc/net/tcp)";
}

}  // namespace dpcheck
