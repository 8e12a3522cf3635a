#include "supervisor/workers/script_processes.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "os/fence/keeper.h"

namespace dpcheck {

Keepers::~Keepers() {
  for (const pid_t keeper : running_) kill(keeper, kEndScriptSignal);
  for (const pid_t keeper : running_) TEMP_FAILURE_RETRY(waitpid(keeper, nullptr, 0));
}

void Keepers::ask_to_end() {
  for (const pid_t keeper : running_) kill(keeper, SIGTERM);
}

int Keepers::reap() {
  std::erase_if(running_, [&](pid_t keeper) {
    int status = 0;
    if (waitpid(keeper, &status, WNOHANG) == 0) return false;
    if (failure_ == 0) failure_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    return true;
  });
  return failure_;
}

Forks::Forks(const std::vector<std::string>& addresses, const std::filesystem::path& folder) {
  for (const std::string& path : addresses) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(static_cast<char*>(address.sun_path), sizeof address.sun_path - 1);
    const int snapshot = running_.emplace_back(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    if (connect(snapshot, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        send(snapshot, folder.c_str(), folder.native().size(), MSG_NOSIGNAL) < 0)
      throw_system_error("reaching a snapshot of the script");
  }
}

int Forks::reap() {
  std::erase_if(running_, [&](const Descriptor& snapshot) {
    unsigned char status = 1;
    if (recv(snapshot.get(), &status, 1, MSG_DONTWAIT) < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (failure_ == 0) failure_ = status;
    return true;
  });
  return failure_;
}

}  // namespace dpcheck
