#include "supervisor/judge/figures.h"

#include <cmath>
#include <regex>

namespace dpcheck {

namespace {

double last_digit(const std::string& number) {
  const size_t point = number.find('.');
  const size_t exponent = number.find_first_of("eE");
  const double digits =
      point == std::string::npos ? 0 : static_cast<double>(std::min(exponent, number.size()) - point - 1);
  const double power = exponent == std::string::npos ? 0 : std::strtod(&number[exponent + 1], nullptr);
  return (point == std::string::npos ? 0.5 : 1.01) * std::pow(10, power - digits);
}

}  // namespace

ParsedLine parse_line(const std::string& line) {
  static const std::regex number(R"(-?\d{1,30}(\.\d{1,30})?([eE][-+]?\d{1,3})?|-?\b(nan|NaN|inf)\b)");
  static const std::regex blanks(" {2,99}");
  constexpr size_t kLongestLine = 2000;
  const std::string start = line.substr(0, kLongestLine);
  ParsedLine parsed{std::regex_replace(std::regex_replace(start, number, "#"), blanks, " ")};
  for (std::sregex_iterator found(start.begin(), start.end(), number), end; found != end; ++found)
    parsed.numbers.push_back(found->str());
  return parsed;
}

bool numbers_agree(const std::string& one, const std::string& other, double share) {
  const double value = std::strtod(one.c_str(), nullptr);
  const double distance = std::abs(value - std::strtod(other.c_str(), nullptr));
  const double allowed = std::max(std::min(last_digit(one), last_digit(other)), share * std::abs(value));
  return one == other || (std::isfinite(distance) && distance <= allowed);
}

}  // namespace dpcheck
