// Another way to cut a call's arguments and join its outputs than the wrapper's own.
// Values are named by path, such as `ticket["text"].lengths` or `output[1]`. A value that is not named keeps the
// wrapper's rule, so the empty plan is the wrapper's.
#pragma once

#include <map>
#include <string>

namespace dpcheck {

// How the entries of a flat table are numbered across the rows of a batch.
struct Numbering {
  enum class Kind {
    dense,    // every row owns as many entries as `dims` axes of `guide` hold
    counts,   // `guide` holds each row's number of entries
    offsets,  // `guide` holds each row's first entry
    owners,   // `guide` holds each entry's row
  };
  Kind kind = Kind::dense;
  std::string guide;
  int dims = 0;

  bool operator==(const Numbering&) const = default;
};

struct Cut {
  enum class How {
    rows,       // by row, along `axis`
    share,      // whole, to every replica
    list,       // a sequence with an item for each row
    packed,     // a PackedSequence, unpacked and packed again
    row_count,  // a number that stands for the batch's size
    table,      // a flat table, where `table` says that a row begins
    select,     // the indices along `axis` that point into the shard
    rank,       // a permutation, renumbered inside the shard
  };
  How how = How::rows;
  int axis = 0;
  Numbering table;
  bool rebase = false;  // the values are indices: subtract the shard's first entry in `target`
  Numbering target;
  bool hidden = false;  // the wrapper would not have cut it at all: an array, or a field of an object

  bool operator==(const Cut&) const = default;
};

struct Join {
  enum class How {
    rows,        // along `axis`
    interleave,  // rows were flattened behind time
    list,        // a sequence with an item for each row
    fields,      // an object, field by field
    packed,
    same,  // every replica returns the whole result
    sum,
    mean,  // weighted by `weights`
  };
  enum class Weights { rows, total, total_less_one, not_negative, not_zero };
  How how = How::rows;
  int axis = 0;
  Weights weights = Weights::rows;
  std::string guide;       // the argument that the weights are counted in
  bool gatherable = true;  // the wrapper would have joined it somehow
  int64_t dims = -1;  // of the tensor that a reduction is for: another kind of call may return rows at the same path

  bool reduces() const { return how == How::same || how == How::sum || how == How::mean; }
  bool operator==(const Join&) const = default;
};

// Rows that are lent to a shard and dropped from its output again.
enum class Filler {
  none,
  pair,     // a one-row shard gets its row twice
  longest,  // every shard gets the batch's longest rows
  whole,    // every shard repeats its rows up to the batch's size
};

struct SplitPlan {
  std::string rows_from;  // the argument whose size along `rows_axis` is the number of rows
  int rows_axis = 0;
  std::map<std::string, Cut> cuts;
  std::map<std::string, Join> joins;
  Filler filler = Filler::none;
  bool whole_widths = false;  // pad to the widths that the whole batch has

  bool changes_inputs() const { return !cuts.empty() || filler != Filler::none; }
  bool empty() const { return !changes_inputs() && joins.empty() && !whole_widths; }
  bool operator==(const SplitPlan&) const = default;
};

}  // namespace dpcheck
