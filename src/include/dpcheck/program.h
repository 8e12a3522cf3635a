// Checking a scenario from inside the program that defines it. dpcheck/gtest.h builds on this.
#pragma once

#include <string>
#include <vector>

#include "dpcheck/dpcheck.h"

namespace dpcheck {

struct ProgramCheck {
  bool passed = false;
  std::string report;
};

// Workers are this program, started again with the arguments `restart`. `ordinal` says which of its calls of this
// function is this one.
ProgramCheck check_in_program(const Scenario& scenario, const std::string& name,
                              const std::vector<std::string>& restart, int ordinal,
                              const std::vector<std::string>& options);

}  // namespace dpcheck
