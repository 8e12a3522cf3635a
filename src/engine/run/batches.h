// The scenario's batches, and those that are made from them.
#pragma once

#include <map>

#include "engine/run/adapter.h"
#include "engine/strategies/strategy.h"

namespace dpcheck {

class Batches {
 public:
  Batches(Adapter& adapter, int64_t seed) : adapter_(adapter), seed_(seed) {}

  // Reads the first `steps`, and with `scan` looks further for the largest. Fills in what it learnt.
  void read(int steps, bool scan, Description& description);

  Value make(const BatchRecipe& recipe, Part part = {});

  // One number for each row, equal for equal rows.
  std::vector<uint64_t> row_digests(const Value& batch) const;

 private:
  const RawBatch& raw(int index);
  Value whole(const RawBatch& batch);
  BatchSummary summarise(int index);

  Adapter& adapter_;
  int64_t seed_;
  bool has_shard_ = false;
  std::map<int, RawBatch> kept_;
};

}  // namespace dpcheck
