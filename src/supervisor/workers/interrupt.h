#pragma once

#include <exception>

namespace dpcheck {

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// SIGINT, SIGTERM and SIGHUP then end whatever waits for a worker, so that the results so far can be reported.
void catch_interrupts();
bool interrupted();

}  // namespace dpcheck
