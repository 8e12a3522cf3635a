// What the command line asks of every scenario.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"

namespace dpcheck {

struct Options {
  std::vector<int> gpus;
  std::optional<Devices> devices;  // empty for `auto`
  std::vector<StrategyKind> strategies;
  std::optional<int> steps;
  int64_t seed = 0;
  std::optional<double> timeout;
  double soak_seconds = 0;
  int64_t gpu_memory = 0;
  std::vector<std::string> accept;
  bool fail_on_warnings = true;
  bool shrink = true;
  bool offers_patches = false;
  bool proves_patches = false;        // otherwise the report only names the flag
  bool thorough = false;              // the work is not sized to the model
  std::vector<BatchRecipe> replayed;  // if given, the only batches
};

// These throw BadScenario.
StrategyKind parse_strategy(const std::string& text);
std::vector<StrategyKind> parse_strategies(const std::vector<std::string>& names);  // the defaults, if none is named
std::optional<Devices> parse_devices(const std::string& text);
double parse_duration(const std::string& text);  // `10m`, `90s`, `1.5h`; in seconds
int64_t parse_bytes(const std::string& text);    // `11GiB`, `11 GB`, `512m`

}  // namespace dpcheck
