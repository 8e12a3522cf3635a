#include "os/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "protocol/request.h"

namespace dpcheck {

std::vector<char*> c_strings(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

pid_t spawn(Spawn child) {
  std::set<std::string> names;
  std::erase_if(child.environment, [&](const std::string& variable) {
    return !names.insert(variable.substr(0, variable.find('='))).second;
  });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (auto& [number, descriptor] : child.descriptors) {
    // Above every target, so that no copy overwrites the source of a later one.
    descriptor = Descriptor(fcntl(descriptor.get(), F_DUPFD_CLOEXEC, child.descriptors.rbegin()->first + 1));
    posix_spawn_file_actions_adddup2(&actions, descriptor.get(), number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, child.own_session ? POSIX_SPAWN_SETSID : 0);
  pid_t process = 0;
  const int error = posix_spawnp(&process, child.command.at(0).c_str(), &actions, &attributes,
                                 c_strings(child.command).data(), c_strings(child.environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  if (error != 0) throw_system_error("starting " + child.command[0]);
  return process;
}

std::vector<std::string> current_environment() {
  std::vector<std::string> variables;
  for (char** next = environ; *next != nullptr; ++next) variables.emplace_back(*next);
  return variables;
}

Finished run_program(const std::vector<std::string>& command, std::vector<std::string> variables,
                     std::string_view input) {
  std::ranges::copy(current_environment(), std::back_inserter(variables));
  try {
    const Descriptor output = memory_file();
    const Descriptor fed = memory_file(input);
    lseek(fed.get(), 0, SEEK_SET);
    int status = 0;
    const pid_t process =
        spawn({command, variables, {{STDIN_FILENO, fed}, {STDOUT_FILENO, output}, {STDERR_FILENO, output}}});
    TEMP_FAILURE_RETRY(waitpid(process, &status, 0));
    return {status == 0, read_file(output)};
  } catch (const CannotCheck& error) {
    return {false, error.what()};
  }
}

}  // namespace dpcheck
