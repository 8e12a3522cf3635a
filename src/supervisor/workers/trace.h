// With DPCHECK_TRACE set, every request to a worker goes to standard error with its start and its duration.
#pragma once

#include <chrono>

#include "protocol/request.h"

namespace dpcheck {

class Trace {
 public:
  explicit Trace(const Request& request, const std::string& how = "");
  explicit Trace(std::string what) : what_(std::move(what)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

 private:
  std::string what_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace dpcheck
