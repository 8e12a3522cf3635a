// Written for the compiler's vectoriser; cmake/Statistics.cmake has the options that it needs.
#include "engine/tensors/cpu_loop.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

// The build targets no particular CPU, so a function is compiled for several, and the loader picks one.
#if defined(__x86_64__) && __has_attribute(target_clones)
#define DPCHECK_FOR_EACH_PROCESSOR __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define DPCHECK_FOR_EACH_PROCESSOR
#endif

#define DPCHECK_FOR_EACH_DTYPE(_) \
  AT_FORALL_SCALAR_TYPES(_) _(c10::Half, Half) _(c10::BFloat16, BFloat16) _(uint8_t, Bool)

namespace dpcheck {
namespace {

// Sums are kept apart in this many lanes whatever the processor's width, so all processors round alike.
constexpr int64_t kLanes = 16;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kBytesAhead = 2048;

template <class Stored>
[[gnu::always_inline]] inline double entry_at(const char* place) {
  Stored entry;
  std::memcpy(static_cast<void*>(&entry), place, sizeof entry);
  return static_cast<double>(entry);
}

#ifdef __x86_64__
// Converts float16 with F16C, which compilers do not use when they vectorise. Returns the number of entries done.
[[gnu::target("avx2,f16c")]] int64_t widen_halves(const char* start, int64_t count, double* wide) {
  int64_t done = 0;
  for (; done + 4 <= count; done += 4) {
    const __m128i halves = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(start + done * 2));
    _mm256_storeu_pd(wide + done, _mm256_cvtps_pd(_mm_cvtph_ps(halves)));
  }
  return done;
}
#endif

template <class Stored>
[[gnu::always_inline]] inline void widen_as(CpuLoop::Row row, int64_t count, double* __restrict wide) {
  constexpr int64_t kSize = sizeof(Stored);
  if (row.byte_stride != kSize) {
    for (int64_t i = 0; i < count; ++i) wide[i] = entry_at<Stored>(row.start + i * row.byte_stride);
    return;
  }
  // Prefetches, so that memory is read while the block is being summed.
  for (int64_t byte = 0; byte < count * kSize; byte += kCacheLine) __builtin_prefetch(row.start + byte + kBytesAhead);
  int64_t done = 0;
#ifdef __x86_64__
  if (std::is_same_v<Stored, c10::Half> && __builtin_cpu_supports("avx2")) done = widen_halves(row.start, count, wide);
#endif
  for (int64_t i = done; i < count; ++i) wide[i] = entry_at<Stored>(row.start + i * kSize);
}

DPCHECK_FOR_EACH_PROCESSOR void widen(c10::ScalarType dtype, CpuLoop::Row row, int64_t count, double* __restrict wide) {
#define DPCHECK_WIDEN(Stored, name) \
  if (dtype == c10::ScalarType::name) return widen_as<Stored>(row, count, wide);
  DPCHECK_FOR_EACH_DTYPE(DPCHECK_WIDEN)
}

// Assumes that every entry is in range. `count` is a multiple of kLanes.
DPCHECK_FOR_EACH_PROCESSOR ErrorSums sum_block(const double* wanted, const double* got, int64_t count) {
  std::array<double, kLanes> norm_squares{}, norm_max{}, error_squares{}, error_max{};
  for (int64_t first = 0; first < count; first += kLanes) {
#pragma omp simd
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const double size = std::abs(wanted[first + lane]);
      const double error = std::abs(got[first + lane] - wanted[first + lane]);
      norm_squares[lane] += size * size;
      norm_max[lane] = larger(norm_max[lane], size);
      error_squares[lane] += error * error;
      error_max[lane] = larger(error_max[lane], error);
    }
  }
#pragma GCC unroll 4
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
#pragma omp simd
    for (int64_t lane = 0; lane < half; ++lane) {
      norm_squares[lane] += norm_squares[lane + half];
      norm_max[lane] = larger(norm_max[lane], norm_max[lane + half]);
      error_squares[lane] += error_squares[lane + half];
      error_max[lane] = larger(error_max[lane], error_max[lane + half]);
    }
  }
  return {norm_squares[0], norm_max[0], error_squares[0], error_max[0]};
}

// Counts the pairs that have an entry out of range, and overwrites them with zeros.
DPCHECK_FOR_EACH_PROCESSOR ErrorSums set_aside(double* __restrict wanted, double* __restrict got, int64_t count) {
  int64_t reference_nans = 0;
  int64_t unmatched = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double left = wanted[i];
    const double right = got[i];
    const bool in_range = are_in_range(left, right);
    const bool alike = are_alike_beyond_range(left, right);
    reference_nans += left != left;
    unmatched += !(in_range | alike);
    wanted[i] = in_range ? left : 0;
    got[i] = in_range ? right : 0;
  }
  return {.reference_nans = reference_nans, .unmatched = unmatched};
}

}  // namespace

bool CpuLoop::reads(c10::ScalarType dtype) {
#define DPCHECK_NAME(Stored, name) c10::ScalarType::name,
  constexpr std::array kDtypes{DPCHECK_FOR_EACH_DTYPE(DPCHECK_NAME)};
  return std::ranges::count(kDtypes, dtype) > 0;
}

void CpuLoop::add(Row reference, Row candidate, int64_t count) {
  for (int64_t done = 0; done < count;) {
    const int64_t taken = std::min(count - done, kBlock - filled_);
    const auto rest_of = [done](Row row) { return Row{row.start + done * row.byte_stride, row.byte_stride}; };
    widen(reference_, rest_of(reference), taken, &wanted_[filled_]);
    widen(candidate_, rest_of(candidate), taken, &got_[filled_]);
    done += taken;
    filled_ += taken;
    if (filled_ == kBlock) empty_block();
  }
}

ErrorSums CpuLoop::finish() {
  for (; filled_ % kLanes != 0; ++filled_) wanted_[filled_] = got_[filled_] = 0;
  empty_block();
  return sums_;
}

void CpuLoop::empty_block() {
  ErrorSums block = sum_block(wanted_.data(), got_.data(), filled_);
  // An entry out of range makes these sums huge or NaN, which spares the usual block a test of each entry.
  const bool all_in_range = block.norm_squares + block.error_squares < kMaskValue * kMaskValue / 8;
  if (!all_in_range) {
    sums_.merge(set_aside(wanted_.data(), got_.data(), filled_));
    block = sum_block(wanted_.data(), got_.data(), filled_);
  }
  sums_.merge(block);
  filled_ = 0;
}

}  // namespace dpcheck
