#include "supervisor/watch/job.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "os/fence/refusal.h"
#include "os/host.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/script_variables.h"

namespace dpcheck {
namespace {

constexpr double kSecondsToFollow = 3;  // in which the other ranks may fail by themselves
constexpr double kSecondsToClearUp = 30;
constexpr std::array kPassedOn{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

std::array<std::atomic<bool>, NSIG> unsent_signals{};
std::atomic<bool> is_signalled = false;

// A terminal sends its signals to the job as well.
void catch_signal(int number, siginfo_t* sender, void* /*context*/) {
  if (sender->si_code != SI_KERNEL) unsent_signals[number] = true;
  if (number != SIGUSR1 && number != SIGUSR2) is_signalled = true;
}

// A handler, unlike an ignored signal, is not inherited. What was ignored, as under nohup, stays so.
void catch_signals() {
  for (const int number : kPassedOn) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) continue;
    action.sa_sigaction = catch_signal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

Job::Job(Script script) {
  catch_signals();
  script.port = bind_free_port(true).second;
  const std::vector<std::string> settings = script_settings(script, script.folder);
  for (int node = 0; node < script.nodes; ++node) {
    for (int rank = 0; rank < std::max(script.processes, 1); ++rank) {
      try {
        running_.insert(spawn({script.command, process_variables(script, node, rank, settings)}));
      } catch (const CannotCheck& error) {
        send(SIGKILL);
        throw BadScenario(error.what());
      }
    }
  }
  std::signal(SIGPIPE, SIG_IGN);
}

void Job::send(int signal) const {
  for (const pid_t process : running_) kill(process, signal);
}

bool Job::runs() {
  for (const int number : kPassedOn) {
    if (unsent_signals.at(number).exchange(false)) send(number);
  }
  std::erase_if(running_, [&](pid_t process) {
    int status = 0;
    if (waitpid(process, &status, WNOHANG) == 0) return false;
    if (status_ == 0) status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    return true;
  });
  const double now = monotonic_seconds();
  if (status_ != 0 && !ask_at_) ask_at_ = now + (is_signalled ? kSecondsToClearUp : kSecondsToFollow);
  if (ask_at_ && now >= *ask_at_ && !std::exchange(has_asked_, true)) send(SIGTERM);
  if (ask_at_ && now >= *ask_at_ + kSecondsToClearUp) send(SIGKILL);
  return !running_.empty();
}

void Job::end() {
  if (!ask_at_) ask_at_ = monotonic_seconds();
}

bool Job::was_signalled() { return is_signalled; }

}  // namespace dpcheck
