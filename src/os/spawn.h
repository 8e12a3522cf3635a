// Starting programs, never through a shell.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "os/descriptor.h"

namespace dpcheck {

struct Spawn {
  std::vector<std::string> command;
  std::vector<std::string> environment;   // the first of a name counts
  std::map<int, Descriptor> descriptors;  // by the number that the child gets each under
  bool own_session = false;
};

// Throws CannotCheck.
pid_t spawn(Spawn child);

// As exec takes them. They point into `words`.
std::vector<char*> c_strings(std::vector<std::string>& words);

std::vector<std::string> current_environment();

struct Finished {
  bool succeeded = false;
  std::string output;  // both streams, or why it could not be started
};

// Waits for it. `variables` come before this process's own.
Finished run_program(const std::vector<std::string>& command, std::vector<std::string> variables = {},
                     std::string_view input = {});

}  // namespace dpcheck
