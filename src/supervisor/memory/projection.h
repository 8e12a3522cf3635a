// A memory run ends its epochs early. This adds what the batches that it has left out would have kept.
#pragma once

#include "supervisor/memory/history.h"

namespace dpcheck {

struct LoopGrowth {
  int loader = -1;
  int64_t bytes = 0;       // in each batch
  int64_t peak_bytes = 0;  // more, if what is kept is copied as it grows
  int64_t seen = 0;        // batches over which it never levelled off
  int64_t batches = -1;    // of an epoch
  int64_t first_peak = 0;  // before anything is kept
  size_t first_stretch = 0;
  double updates = 0;        // in each batch
  bool is_released = false;  // between epochs
  bool is_endless = false;   // and the job's length is not known
  std::optional<KeeperEntry> keeper;
};

struct Projection {
  std::vector<int64_t> added;       // to each stretch's peak
  std::vector<LoopGrowth> growths;  // the steepest first
  size_t fullest = 0;
  int64_t peak = 0;
};

Projection project(const GpuHistory& gpu, bool has_ended);

// Of a loader, or null.
const LoaderScanEntry* scan_of(const ProcessMemory& process, int loader);

}  // namespace dpcheck
