// The `model` and `data` sections of the YAML file that named a scenario.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dpcheck {

// Keys are dotted: "model.hidden". Each getter takes a default. A key in the file that is never read is an error.
class Config {
 public:
  virtual ~Config() = default;

  virtual bool has(const std::string& key) const = 0;
  virtual int64_t integer(const std::string& key, int64_t otherwise, int64_t least = 1) const = 0;
  virtual std::vector<int64_t> integers(const std::string& key) const = 0;
  virtual double number(const std::string& key, double otherwise, double least, double most) const = 0;
  virtual bool flag(const std::string& key, bool otherwise) const = 0;

  // The first choice is the default.
  virtual std::string choice(const std::string& key, const std::vector<std::string>& choices) const = 0;

  // Rejects the scenario, with an error that points to the line of `key`.
  [[noreturn]] virtual void refuse(const std::string& key, const std::string& why) const = 0;
};

}  // namespace dpcheck
