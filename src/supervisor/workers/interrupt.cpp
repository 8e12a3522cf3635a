#include "supervisor/workers/interrupt.h"

#include <atomic>
#include <csignal>

namespace dpcheck {
namespace {

std::atomic<bool> caught = false;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, [](int /*number*/) { caught = true; });
  // A closed pipe must not stop the reports from being written.
  std::signal(SIGPIPE, SIG_IGN);
}

bool interrupted() { return caught; }

}  // namespace dpcheck
