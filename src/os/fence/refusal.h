// Something that a script tried to send, or to hand to a daemon. The script sees an error, and may go on.
#pragma once

#include <string>
#include <vector>

namespace dpcheck {

struct RefusedSend {
  std::string what;    // "POST", "a connection", "`srun`"
  std::string server;  // as --allow-network takes it; empty for a program
  std::string advice;  // in place of --allow-network
  double time = 0;     // of the last try, by the monotonic clock
};

double monotonic_seconds();

// The folder has a file for each, which every further try replaces.
void note_refusal(const std::string& folder, const RefusedSend& refused);
// The latest comes first.
std::vector<RefusedSend> read_refusals(const std::string& folder);

// With what would permit it.
std::string to_string(const RefusedSend& refused);

}  // namespace dpcheck
