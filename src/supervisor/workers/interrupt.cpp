#include "supervisor/workers/interrupt.h"

#include <atomic>
#include <cmath>
#include <csignal>

#include "os/fence/refusal.h"

namespace dpcheck {
namespace {

std::atomic<bool> caught = false;
std::atomic<double> time_limit = INFINITY;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, [](int /*number*/) { caught = true; });
  // A closed pipe must not stop the reports from being written.
  std::signal(SIGPIPE, SIG_IGN);
}

bool interrupted() { return caught || out_of_time(); }

TimeLimit::TimeLimit(std::optional<double> seconds) { time_limit = monotonic_seconds() + seconds.value_or(INFINITY); }

TimeLimit::~TimeLimit() { time_limit = INFINITY; }

bool out_of_time() { return !caught && monotonic_seconds() > time_limit; }

}  // namespace dpcheck
