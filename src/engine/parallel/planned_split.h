// One call's arguments, cut by a SplitPlan, and its outputs, joined by the same plan.
#pragma once

#include <optional>
#include <vector>

#include "dpcheck/value.h"
#include "protocol/split_plan.h"

namespace dpcheck {

struct ShardRows {
  int64_t begin = 0;  // [begin, end) is the shard's part of the batch
  int64_t end = 0;
  std::vector<int64_t> rows;  // the rows that the replica gets, filler rows included
  std::vector<int64_t> own;   // the positions in `rows` of those that are not filler
};

struct Split {
  Value whole;
  int64_t rows = 0;
  std::vector<ShardRows> layout;
  std::vector<Value> shards;
};

int64_t planned_rows(const Value& arguments, const SplitPlan& plan, int64_t axis);

// `axis` is the wrapper's, for everything that the plan does not name.
Split split_by_plan(const Value& arguments, const SplitPlan& plan, const std::vector<c10::Device>& devices,
                    int64_t axis);

Value join_by_plan(const std::vector<Value>& outputs, const Split& split, const SplitPlan& plan, c10::Device device,
                   int64_t axis);

// Joins one value from each replica. Each must be on `device`, or be movable to it.
Value join_one(const std::vector<Value>& outputs, const Split& split, const Join& join, c10::Device device);

// The first entry of each row in a flat table, then the table's size. Empty if `numbering.guide` does not fit.
std::vector<int64_t> row_starts(const Numbering& numbering, const Value& arguments, int64_t rows);

}  // namespace dpcheck
