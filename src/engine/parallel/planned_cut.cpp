#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "engine/parallel/planned_split.h"
#include "engine/parallel/scatter_gather.h"
#include "engine/tensors/packed.h"
#include "engine/tensors/rows.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;

int64_t size_of(const Value& value, int64_t axis) {
  if (value.kind == Kind::packed) return packed_rows(value);
  return value.has_tensor() ? value.tensor.size(axis) : std::ssize(value.items);
}

std::set<int64_t> longest_rows(const Value& arguments, int64_t axis) {
  std::set<int64_t> longest;
  for (const RowKey& key : row_keys(arguments, axis)) {
    longest.insert(std::ranges::max_element(key.values) - key.values.begin());
  }
  return longest;
}

// Filler rows are extra rows that pad a shard. They keep the batch's order, since the model may need sorted rows.
ShardRows lay_out(int64_t begin, int64_t size, int64_t rows, Filler filler, std::set<int64_t> lent) {
  ShardRows shard{begin, begin + size, {}, {}};
  if (filler == Filler::longest) {
    for (int64_t row = begin; row < shard.end; ++row) lent.insert(row);
    TORCH_CHECK(std::ssize(lent) < rows, "the filler would make the shard the whole batch");
    shard.rows.assign(lent.begin(), lent.end());
  } else {
    const int64_t filled = filler == Filler::whole ? rows : std::max<int64_t>(size, filler == Filler::pair ? 2 : 1);
    for (int64_t i = 0; i < filled; ++i) shard.rows.push_back(begin + i * size / filled);
  }
  for (int64_t row = begin; row < shard.end; ++row) {
    shard.own.push_back(std::ranges::find(shard.rows, row) - shard.rows.begin());
  }
  return shard;
}

class Cutter {
 public:
  Cutter(const Split& split, const SplitPlan& plan, size_t shard, c10::Device device, int64_t axis, int64_t parts)
      : split_(split),
        plan_(plan),
        shard_(shard),
        rows_(split.layout[shard]),
        device_(device),
        axis_(axis),
        parts_(parts) {}

  Value cut(const Value& value, const std::string& path, bool in_object) const {
    if (const auto named = plan_.cuts.find(path); named != plan_.cuts.end()) {
      Value part = apply(named->second, value);
      if (named->second.rebase) part = rebase(part, named->second.target);
      return part.to(device_);
    }
    if (value.kind == Kind::tensor && !in_object) return by_wrapper(value).to(device_);
    if (value.items.empty()) return value;
    return map_items(value, [&](size_t i) {
      return cut(value[i], child_path(value, path, i), in_object || value.kind == Kind::object);
    });
  }

 private:
  Value by_wrapper(const Value& value) const {
    TORCH_CHECK(value.tensor.dim() > axis_, "the wrapper cannot cut a tensor that lacks its axis");
    if (value.tensor.size(axis_) == split_.rows) return pick(value, axis_, rows_.rows);
    return with_tensor(value, value.tensor.chunk(parts_, axis_).at(shard_).contiguous());
  }

  static Value pick(const Value& value, int64_t axis, const std::vector<int64_t>& rows) {
    if (value.has_tensor()) {
      return with_tensor(value, value.tensor.index_select(axis, at::tensor(rows).to(value.tensor.device())));
    }
    std::vector<Value> items;
    items.reserve(rows.size());
    for (const int64_t row : rows) items.push_back(value[row]);
    return with_items(value, std::move(items));
  }

  std::pair<int64_t, int64_t> entries(const Numbering& numbering) const {
    const std::vector<int64_t> starts = row_starts(numbering, split_.whole, split_.rows);
    TORCH_CHECK(!starts.empty() && plan_.filler == Filler::none, "the table's numbering does not fit this batch");
    return {starts[rows_.begin], starts[rows_.end]};
  }

  Value apply(const Cut& cut, const Value& value) const {
    switch (cut.how) {
      case Cut::How::rows:
      case Cut::How::list:
        return pick(value, cut.axis, rows_.rows);
      case Cut::How::share:
        return value;
      case Cut::How::packed:
        return take_rows(value, 0, split_.rows, rows_.rows);
      case Cut::How::row_count: {
        Value count = value;
        count.number = static_cast<double>(rows_.rows.size());
        return count;
      }
      case Cut::How::table: {
        const auto [begin, end] = entries(cut.table);
        return pick(value, cut.axis, to_vector(at::arange(begin, std::min(end, size_of(value, cut.axis)))));
      }
      case Cut::How::select: {
        const auto [begin, end] = entries(cut.target);
        const at::Tensor indices = as_integers(value).movedim(cut.axis, 0);
        const at::Tensor first = indices.reshape({indices.size(0), -1}).select(1, 0);
        return pick(value, cut.axis, to_vector(((first >= begin) & (first < end)).nonzero()));
      }
      case Cut::How::rank:
        break;
    }
    const Value part = pick(value, 0, rows_.rows);
    return with_integers(part, as_integers(part).argsort().argsort());
  }

  // Makes indices relative to the shard. Those below its start are taken for padding, such as -1 or 0, and kept.
  Value rebase(const Value& value, const Numbering& target) const {
    const int64_t begin = entries(target).first;
    const at::Tensor indices = as_integers(value);
    return indices.defined() ? with_integers(value, at::where(indices >= begin, indices - begin, indices)) : value;
  }

  const Split& split_;
  const SplitPlan& plan_;
  size_t shard_;
  const ShardRows& rows_;
  c10::Device device_;
  int64_t axis_;
  int64_t parts_;
};

}  // namespace

std::vector<int64_t> row_starts(const Numbering& numbering, const Value& arguments, int64_t rows) {
  const Value* guide = find(arguments, numbering.guide);
  if (guide == nullptr) return {};
  if (numbering.kind == Numbering::Kind::dense) {
    int64_t each = 1;
    for (int axis = 1; axis <= numbering.dims; ++axis) each *= guide->tensor.size(axis);
    return to_vector(at::arange(rows + 1) * each);
  }
  const at::Tensor integers = as_integers(*guide);
  if (!integers.defined() || integers.dim() == 0 || integers.numel() == 0 || integers.min().item<int64_t>() < 0)
    return {};
  std::vector<int64_t> starts{0};
  if (numbering.kind == Numbering::Kind::counts) {
    if (integers.size(0) != rows) return {};
    for (const int64_t count : to_vector(integers.reshape({rows, -1}).sum(1))) starts.push_back(starts.back() + count);
    return starts;
  }
  const std::vector<int64_t> values = to_vector(integers);
  if (integers.dim() != 1 || !std::ranges::is_sorted(values) || values.front() != 0) return {};
  if (numbering.kind == Numbering::Kind::offsets) {
    starts = values;
    if (std::ssize(starts) == rows) starts.push_back(std::numeric_limits<int32_t>::max());  // to the table's end
    return std::ssize(starts) == rows + 1 ? starts : std::vector<int64_t>();
  }
  if (values.back() >= rows) return {};
  for (int64_t row = 1; row <= rows; ++row) starts.push_back(std::ranges::lower_bound(values, row) - values.begin());
  return starts;
}

int64_t planned_rows(const Value& arguments, const SplitPlan& plan, int64_t axis) {
  const Value* counted = plan.rows_from.empty() ? nullptr : find(arguments, plan.rows_from);
  return counted != nullptr ? size_of(*counted, plan.rows_axis) : count_rows(arguments, axis);
}

Split split_by_plan(const Value& arguments, const SplitPlan& plan, const std::vector<c10::Device>& devices,
                    int64_t axis) {
  Split split{arguments, planned_rows(arguments, plan, axis), {}, {}};
  TORCH_CHECK(split.rows > 0, "the call has no rows to cut");
  const auto parts = std::ssize(devices);
  const auto lent = plan.filler == Filler::longest ? longest_rows(arguments, plan.rows_axis) : std::set<int64_t>();
  int64_t begin = 0;
  for (const int64_t size : chunk_sizes(split.rows, parts)) {
    split.layout.push_back(lay_out(begin, size, split.rows, plan.filler, lent));
    begin += size;
  }
  for (size_t i = 0; i < split.layout.size(); ++i) {
    split.shards.push_back(Cutter(split, plan, i, devices[i], axis, parts).cut(arguments, "", false));
  }
  return split;
}

}  // namespace dpcheck
