// The processes of a real job. They have no keeper, so they outlive a dpcheck that is killed.
#pragma once

#include <set>

#include "supervisor/workers/script.h"

namespace dpcheck {

class Job {
 public:
  // From here on, signals that are sent to dpcheck go to the job. Throws BadScenario if it cannot be started.
  explicit Job(Script script);

  // Once a rank has failed it ends the others, as torchrun does.
  bool runs();
  // Asks first, and kills if that is not enough.
  void end();

  int status() const { return status_; }  // of the first process that failed
  static bool was_signalled();            // to end, from outside

 private:
  void send(int signal) const;

  std::set<pid_t> running_;
  int status_ = 0;
  std::optional<double> ask_at_;
  bool has_asked_ = false;
};

}  // namespace dpcheck
