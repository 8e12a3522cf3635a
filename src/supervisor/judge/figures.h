// The numbers in a line that a script has written.
#pragma once

#include <string>
#include <vector>

namespace dpcheck {

struct ParsedLine {
  std::string form;  // without its numbers and its padding
  std::vector<std::string> numbers;
};

// Only the start of a long line is read.
ParsedLine parse_line(const std::string& line);

// To within the last digit of the more exact one, since Python prints 0.50 as 0.5, or to that share of their size.
bool numbers_agree(const std::string& one, const std::string& other, double share = 1e-4);

}  // namespace dpcheck
