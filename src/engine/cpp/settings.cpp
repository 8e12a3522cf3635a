#include "engine/cpp/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

constexpr double kLargestSize = 2e9;

}  // namespace

bool SettingsConfig::has(const std::string& key) const {
  asked_.insert(key);
  return settings_.contains(key);
}

void SettingsConfig::refuse(const std::string& key, const std::string& why) const {
  const auto setting = settings_.find(key);
  throw BadScenario(setting == settings_.end() ? why : fmt::format("line {}: {}", setting->second.line, why));
}

const std::string& SettingsConfig::single(const std::string& key) const {
  const std::vector<std::string>& values = settings_.at(key).values;
  if (values.size() != 1) refuse(key, fmt::format("`{}` takes one value, not {}", key, values.size()));
  return values.front();
}

double SettingsConfig::parse(const std::string& key, const std::string& text, double least, double most,
                             bool whole) const {
  const std::optional<double> value = parse_number(text);
  if (!value || *value < least || *value > most || (whole && *value != std::floor(*value))) {
    refuse(key, fmt::format("`{}` must be a {}number from {} to {}, not `{}`", key, whole ? "whole " : "", least, most,
                            text));
  }
  return *value;
}

int64_t SettingsConfig::integer(const std::string& key, int64_t otherwise, int64_t least) const {
  return has(key) ? static_cast<int64_t>(parse(key, single(key), static_cast<double>(least), kLargestSize, true))
                  : otherwise;
}

std::vector<int64_t> SettingsConfig::integers(const std::string& key) const {
  std::vector<int64_t> all;
  if (!has(key)) return all;
  for (const std::string& text : settings_.at(key).values)
    all.push_back(static_cast<int64_t>(parse(key, text, 1, kLargestSize, true)));
  if (all.empty()) refuse(key, fmt::format("`{}` is empty", key));
  return all;
}

double SettingsConfig::number(const std::string& key, double otherwise, double least, double most) const {
  return has(key) ? parse(key, single(key), least, most, false) : otherwise;
}

bool SettingsConfig::flag(const std::string& key, bool otherwise) const {
  if (!has(key)) return otherwise;
  const std::optional<bool> value = parse_flag(single(key));
  if (!value) refuse(key, fmt::format("`{}` must be true or false, not `{}`", key, single(key)));
  return *value;
}

std::string SettingsConfig::choice(const std::string& key, const std::vector<std::string>& choices) const {
  if (!has(key)) return choices.front();
  std::string chosen = lower_case(single(key));
  if (std::ranges::count(choices, chosen) == 0) {
    refuse(key, fmt::format("`{}` must be one of {}, not `{}`", key, fmt::join(choices, ", "), single(key)));
  }
  return chosen;
}

void SettingsConfig::refuse_unknown_keys() const {
  for (const auto& [key, setting] : settings_) {
    if (!asked_.contains(key))
      refuse(key, fmt::format("unknown key `{}`{}", key, suggest(key, {asked_.begin(), asked_.end()})));
  }
}

}  // namespace dpcheck
