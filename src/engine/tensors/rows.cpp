#include "engine/tensors/rows.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>

#include "engine/tensors/packed.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;

// Vectors have their rows first even in a time-major batch.
int64_t row_axis(const at::Tensor& tensor, int64_t axis) { return std::min(axis, tensor.dim() - 1); }

bool holds_tensors(const Value& value) { return value.has_tensor() || std::ranges::any_of(value.items, holds_tensors); }

// A list may hold a row in each item, or be a container of whole columns, as a DataLoader's outermost list is.
bool may_list_rows(const Value& value, bool outermost) {
  if (outermost || value.items.empty()) return false;
  return value.kind == Kind::list || (value.kind == Kind::tuple && value.names.empty() && !holds_tensors(value));
}

struct Votes {
  std::map<int64_t, int> sure;
  std::map<int64_t, int> unsure;
};

void vote(const Value& value, int64_t axis, bool outermost, Votes& votes) {
  if (value.has_tensor()) {
    if (value.tensor.dim() > 0) ++votes.sure[value.tensor.size(row_axis(value.tensor, axis))];
  } else if (value.kind == Kind::packed) {
    ++votes.sure[packed_rows(value)];
  } else if (may_list_rows(value, outermost)) {
    Votes inside;
    if (holds_tensors(value)) {
      for (const Value& item : value.items) vote(item, axis, false, inside);
    }
    inside.sure.merge(inside.unsure);
    const auto size = static_cast<int64_t>(value.items.size());
    ++votes.unsure[inside.sure.size() == 1 ? inside.sure.begin()->first : size];
  } else {
    for (const Value& item : value.items) vote(item, axis, false, votes);
  }
}

Value take(const Value& value, int64_t axis, int64_t rows, const std::vector<int64_t>& picked, bool outermost) {
  if (value.has_tensor()) {
    const at::Tensor& tensor = value.tensor;
    if (tensor.dim() == 0 || tensor.size(row_axis(tensor, axis)) != rows) return value;
    return with_tensor(value, tensor.index_select(row_axis(tensor, axis), at::tensor(picked).to(tensor.device())));
  }
  if (value.kind == Kind::packed) {
    const std::vector<at::Tensor> all = unpack_rows(value);
    std::vector<at::Tensor> kept;
    kept.reserve(picked.size());
    for (const int64_t row : picked) kept.push_back(all.at(row));
    return pack_rows(kept, value);
  }
  std::vector<Value> items;
  const bool columns = std::ranges::all_of(value.items, [&](const Value& item) {
    return item.has_tensor() && item.tensor.dim() > 0 && item.tensor.size(row_axis(item.tensor, axis)) == rows;
  });
  if (may_list_rows(value, outermost) && std::ssize(value.items) == rows && !columns) {
    for (const int64_t row : picked) items.push_back(value[row]);
  } else {
    for (const Value& item : value.items) items.push_back(take(item, axis, rows, picked, false));
  }
  return with_items(value, std::move(items));
}

bool looks_like_lengths(const at::Tensor& integers, int64_t width) {
  return integers.defined() && integers.dim() == 1 && integers.numel() > 0 && integers.min().item<int64_t>() >= 1 &&
         integers.max().item<int64_t>() <= width;
}

// Padding is negative, as ignored targets are, or else zero.
at::Tensor count_entries(const at::Tensor& integers, int64_t axis) {
  const at::Tensor flat = integers.movedim(axis, 0).flatten(1);
  return (flat.min().item<int64_t>() < 0 ? flat >= 0 : flat != 0).sum(1);
}

}  // namespace

int64_t count_rows(const Value& batch, int64_t axis) {
  Votes votes;
  vote(batch, axis, true, votes);
  for (const auto& [size, count] : votes.unsure) {
    if (votes.sure.empty() || votes.sure.contains(size)) votes.sure[size] += count;
  }
  const auto most = std::ranges::max_element(votes.sure, {}, [](const auto& entry) { return entry.second; });
  if (most == votes.sure.end()) return 0;
  const auto ties = std::ranges::count_if(votes.sure, [&](const auto& entry) { return entry.second == most->second; });
  return ties == 1 ? most->first : 0;
}

Value take_rows(const Value& batch, int64_t axis, int64_t rows, const std::vector<int64_t>& picked) {
  return take(batch, axis, rows, picked, true);
}

std::vector<RowKey> row_keys(const Value& batch, int64_t axis) {
  const int64_t rows = count_rows(batch, axis);
  const int64_t width = padded_length(batch, axis);
  std::vector<RowKey> lengths;
  std::vector<RowKey> others;
  visit(batch, "batch", [&](const Value& value, const std::string& path) {
    at::Tensor key = as_integers(value);
    if (value.has_tensor() && value.tensor.is_floating_point() && value.tensor.layout() == at::kStrided &&
        (value.tensor.eq(0) | value.tensor.eq(1)).all().item<bool>()) {
      key = value.tensor.to(at::kCPU, at::kLong);  // a mask
    }
    if (!key.defined() || key.dim() == 0 || key.numel() == 0 || key.size(row_axis(key, axis)) != rows) return;
    const bool is_length = looks_like_lengths(key, width);
    if (key.dim() > 1) key = count_entries(key, row_axis(key, axis));
    if (key.min().equal(key.max())) return;
    (is_length ? lengths : others).push_back({path, to_vector(key)});
  });
  lengths.insert(lengths.end(), others.begin(), others.end());
  return lengths;
}

int64_t padded_length(const Value& batch, int64_t axis) {
  const int64_t rows = count_rows(batch, axis);
  int64_t width = 0;
  visit(batch, "", [&](const Value& value, const std::string& /*path*/) {
    if (width == 0 && value.has_tensor() && axis < 2 && value.tensor.dim() >= 2 && value.tensor.size(axis) == rows) {
      width = value.tensor.size(1 - axis);
    }
  });
  return width;
}

double filled_share(const Value& batch, int64_t axis) {
  const int64_t rows = count_rows(batch, axis);
  const int64_t width = padded_length(batch, axis);
  double share = 0;
  visit(batch, "", [&](const Value& value, const std::string& /*path*/) {
    const at::Tensor lengths = as_integers(value);
    if (looks_like_lengths(lengths, width) && lengths.numel() == rows)
      share = std::max(share, lengths.sum().item<double>() / static_cast<double>(rows * width));
  });
  return share > 0 ? share : 1;
}

Value shorten(const Value& batch, int64_t axis, int64_t length) {
  const int64_t width = padded_length(batch, axis);
  const std::function<Value(const Value&)> cut = [&](const Value& value) {
    if (const at::Tensor integers = as_integers(value); looks_like_lengths(integers, width)) {
      return with_integers(value, integers.clamp_max(length));
    }
    if (value.has_tensor()) {
      const bool has_time = value.tensor.dim() >= 2 && value.tensor.size(1 - axis) == width;
      return has_time ? with_tensor(value, value.tensor.narrow(1 - axis, 0, length).contiguous()) : value;
    }
    return value.kind == Kind::packed ? value : map_items(value, [&](size_t i) { return cut(value[i]); });
  };
  return length < width ? cut(batch) : batch;
}

Value thin(const Value& batch, int64_t axis, int64_t stride) {
  const int64_t width = padded_length(batch, axis);
  const std::function<Value(const Value&)> cut = [&](const Value& value) {
    if (const at::Tensor integers = as_integers(value); looks_like_lengths(integers, width))
      return with_integers(value, (integers + (stride - 1)).div(stride, "floor"));
    if (!value.has_tensor())
      return value.kind == Kind::packed ? value : map_items(value, [&](size_t i) { return cut(value[i]); });
    at::Tensor tensor = value.tensor;
    for (int64_t dim = 0; tensor.dim() >= 2 && dim < tensor.dim(); ++dim) {
      if (dim != axis && tensor.size(dim) == width) tensor = tensor.slice(dim, 0, width, stride).contiguous();
    }
    return with_tensor(value, tensor);
  };
  return cut(batch);
}

int64_t count_positions(const Value& batch, int64_t axis) {
  constexpr int64_t kEntriesOfPosition = 1024;
  const int64_t rows = std::max<int64_t>(count_rows(batch, axis), 1);
  int64_t most = 1;
  visit(batch, "", [&](const Value& value, const std::string& /*path*/) {
    if (value.kind == Kind::packed) most = std::max(most, value[0].tensor.size(0) / rows);
    if (!value.has_tensor() || axis > 1 || value.tensor.dim() < 2 || value.tensor.size(axis) != rows) return;
    const bool has_time = value.tensor.dim() == (value.tensor.is_floating_point() ? 3 : 2);
    most =
        std::max({most, value.tensor.numel() / rows / kEntriesOfPosition, has_time ? value.tensor.size(1 - axis) : 1});
  });
  return most;
}

}  // namespace dpcheck
