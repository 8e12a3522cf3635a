#include "supervisor/judge/figures.h"

#include <cmath>
#include <regex>

namespace dpcheck {

ParsedLine parse_line(const std::string& line) {
  static const std::regex number(R"(-?\d{1,30}(\.\d{1,30})?([eE][-+]?\d{1,3})?)");
  static const std::regex blanks(" {2,99}");
  constexpr size_t kLongestLine = 2000;
  const std::string start = line.substr(0, kLongestLine);
  ParsedLine parsed{std::regex_replace(std::regex_replace(start, number, "#"), blanks, " ")};
  for (std::sregex_iterator found(start.begin(), start.end(), number), end; found != end; ++found)
    parsed.numbers.push_back(found->str());
  return parsed;
}

bool numbers_agree(const std::string& one, const std::string& other) {
  const size_t point = one.find('.');
  const size_t exponent = one.find_first_of("eE");
  const double digits =
      point == std::string::npos ? 0 : static_cast<double>(std::min(exponent, one.size()) - point - 1);
  const double unit =
      std::pow(10, (exponent == std::string::npos ? 0 : std::strtod(&one[exponent + 1], nullptr)) - digits);
  const double value = std::strtod(one.c_str(), nullptr);
  return std::abs(value - std::strtod(other.c_str(), nullptr)) <=
         std::max((point == std::string::npos ? 0.5 : 1.01) * unit, 1e-4 * std::abs(value));
}

}  // namespace dpcheck
