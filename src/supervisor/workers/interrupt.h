#pragma once

#include <exception>
#include <optional>

namespace dpcheck {

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// SIGINT, SIGTERM and SIGHUP then end whatever waits for a worker, so that the results so far can be reported.
void catch_interrupts();
bool interrupted();

// While it lasts, the end of that time counts as an interrupt.
class TimeLimit {
 public:
  explicit TimeLimit(std::optional<double> seconds);
  TimeLimit(const TimeLimit&) = delete;
  TimeLimit& operator=(const TimeLimit&) = delete;
  ~TimeLimit();
};

// The time is up, and no signal has come.
bool out_of_time();

}  // namespace dpcheck
