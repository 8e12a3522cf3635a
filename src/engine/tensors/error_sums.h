// The sums behind error statistics, for CPU and GPU code. nvcc compiles this too, so it includes no torch header.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define DPCHECK_ON_CPU_AND_GPU __host__ __device__
#else
#define DPCHECK_ON_CPU_AND_GPU
#endif

namespace dpcheck {

constexpr double kMaskValue = 1e30;

// One instruction, unlike std::fmax, which must look for NaNs.
DPCHECK_ON_CPU_AND_GPU inline double larger(double first, double second) { return first > second ? first : second; }

// ErrorStatistics before the square roots, so that those of two parts can be merged.
struct ErrorSums {
  double norm_squares = 0;
  double norm_max = 0;
  double error_squares = 0;
  double error_max = 0;
  int64_t reference_nans = 0;
  int64_t unmatched = 0;

  DPCHECK_ON_CPU_AND_GPU void merge(const ErrorSums& part) {
    norm_squares += part.norm_squares;
    norm_max = larger(norm_max, part.norm_max);
    error_squares += part.error_squares;
    error_max = larger(error_max, part.error_max);
    reference_nans += part.reference_nans;
    unmatched += part.unmatched;
  }
};

// These two have no branch, so that loops over them can be vectorised.
DPCHECK_ON_CPU_AND_GPU inline bool are_in_range(double wanted, double got) {
  const bool wanted_is = std::fabs(wanted) < kMaskValue;
  const bool got_is = std::fabs(got) < kMaskValue;
  return wanted_is & got_is;
}

// Both are NaN, or both are infinities or mask values (such as finfo.min) of the same sign.
DPCHECK_ON_CPU_AND_GPU inline bool are_alike_beyond_range(double wanted, double got) {
  return ((wanted != wanted) & (got != got)) | ((wanted >= kMaskValue) & (got >= kMaskValue)) |
         ((wanted <= -kMaskValue) & (got <= -kMaskValue));
}

}  // namespace dpcheck
