// The loop in which one CPU thread sums the errors of its part of two tensors.
#pragma once

#include <c10/core/ScalarType.h>

#include <array>

#include "engine/tensors/error_sums.h"

namespace dpcheck {

// Converts entries to float64 in blocks that fit the L1 cache, so one loop serves every pair of dtypes.
class CpuLoop {
 public:
  struct Row {
    const char* start;
    int64_t byte_stride;
  };

  static bool reads(c10::ScalarType dtype);

  CpuLoop(c10::ScalarType reference, c10::ScalarType candidate) : reference_(reference), candidate_(candidate) {}

  void add(Row reference, Row candidate, int64_t count);
  ErrorSums finish();

 private:
  static constexpr int64_t kBlock = 256;

  void empty_block();

  alignas(64) std::array<double, kBlock> wanted_;
  alignas(64) std::array<double, kBlock> got_;
  ErrorSums sums_;
  int64_t filled_ = 0;
  c10::ScalarType reference_;
  c10::ScalarType candidate_;
};

}  // namespace dpcheck
