#pragma once

#include <compare>
#include <string>

namespace dpcheck {

// A place in the user's code. `line` is 0 where it is not known.
struct Location {
  std::string file;
  int line = 0;
  std::string function;
  std::string module;  // dotted name of the submodule that was running there

  bool known() const { return line > 0; }
  auto operator<=>(const Location&) const = default;
};

}  // namespace dpcheck
