#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dpcheck/value.h"
#include "protocol/split_plan.h"

namespace dpcheck {

// The ways in which one argument could be cut, most plausible first. An empty option is the wrapper's own rule.
struct CutOptions {
  std::string path;
  std::vector<std::optional<Cut>> options;
};

// Empty plans, one for each size that could be the number of rows, most plausible first.
std::vector<SplitPlan> row_guesses(const Value& arguments, int64_t axis);

// The argument that lists each entry of the table at `path` once, as an order does; or nothing.
std::string find_owning_index(const Value& arguments, const std::string& path);

// If what is at `path` has the plan's rows: an argument whose values, row by row, point into those rows; or nothing.
std::string find_row_index(const Value& arguments, const std::string& path, const SplitPlan& plan);

std::vector<CutOptions> cut_options(const Value& arguments, int64_t rows, int64_t axis);

}  // namespace dpcheck
