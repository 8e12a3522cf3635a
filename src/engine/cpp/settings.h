#pragma once

#include <set>

#include "dpcheck/config.h"
#include "protocol/source.h"

namespace dpcheck {

// A Config over a YAML file's settings. Its errors are BadScenario, and begin with the line.
class SettingsConfig final : public Config {
 public:
  explicit SettingsConfig(Settings settings) : settings_(std::move(settings)) {}

  bool has(const std::string& key) const override;
  int64_t integer(const std::string& key, int64_t otherwise, int64_t least) const override;
  std::vector<int64_t> integers(const std::string& key) const override;
  double number(const std::string& key, double otherwise, double least, double most) const override;
  bool flag(const std::string& key, bool otherwise) const override;
  std::string choice(const std::string& key, const std::vector<std::string>& choices) const override;
  [[noreturn]] void refuse(const std::string& key, const std::string& why) const override;

  void refuse_unknown_keys() const;

 private:
  const std::string& single(const std::string& key) const;
  double parse(const std::string& key, const std::string& text, double least, double most, bool whole) const;

  Settings settings_;
  mutable std::set<std::string> asked_;
};

}  // namespace dpcheck
