#include "supervisor/input/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {

StrategyKind parse_strategy(const std::string& text) {
  std::vector<std::string> names;
  for (const StrategyTraits& strategy : kStrategies) {
    if (strategy.only_in_scripts) continue;
    if (lower_case(text) == strategy.name) return strategy.kind;
    names.emplace_back(strategy.name);
  }
  throw BadScenario(fmt::format("a strategy is `{}`, not `{}`", fmt::join(names, "` or `"), text));
}

std::vector<StrategyKind> parse_strategies(const std::vector<std::string>& names) {
  std::vector<StrategyKind> kinds;
  std::ranges::transform(names, std::back_inserter(kinds), parse_strategy);
  for (const StrategyTraits& strategy : kStrategies) {
    if (names.empty() && !strategy.shards_weights) kinds.push_back(strategy.kind);
  }
  return kinds;
}

std::optional<Devices> parse_devices(const std::string& text) {
  if (lower_case(text) == "auto") return std::nullopt;
  for (const Devices devices : {Devices::virtual_gpu, Devices::shared, Devices::real}) {
    if (lower_case(text) == to_string(devices)) return devices;
  }
  throw BadScenario("devices are `auto`, `virtual`, `shared` or `real`, not `" + text + "`");
}

double parse_duration(const std::string& text) {
  const std::string typed = lower_case(text.substr(0, 64));
  std::smatch parts;
  const bool matched = std::regex_match(typed, parts, std::regex(R"( *([0-9._e+]+) *(s|m|min|h)? *)"));
  const double unit = !parts[2].matched || parts[2] == "s" ? 1 : parts[2] == "h" ? 3600 : 60;
  const double seconds = matched ? parse_number(parts[1]).value_or(0) * unit : 0;
  if (seconds <= 0 || seconds > 1e8) throw BadScenario("`" + text + "` is not a duration such as 90s, 10m or 1.5h");
  return seconds;
}

int64_t parse_bytes(const std::string& text) {
  const std::string typed = lower_case(text.substr(0, 64));
  std::smatch parts;
  const bool matched = std::regex_match(typed, parts, std::regex(R"( *([0-9._e+]+) *(?:([kmgt])(i?))?(b?) *)"));
  const double number = matched ? parse_number(parts[1]).value_or(0) : 0;
  const size_t power = parts[2].matched ? std::string("kmgt").find(parts[2].str()) + 1 : 0;
  // `GB` is decimal. `GiB` is binary, and so is a bare `G`, as in Slurm and Docker.
  const double bytes = number * std::pow(parts[3].length() == 0 && parts[4].length() > 0 ? 1000 : 1024, power);
  if (bytes < 1024 || bytes > 1e18) throw BadScenario("`" + text + "` is not a size such as 11GiB");
  return static_cast<int64_t>(bytes);
}

}  // namespace dpcheck
