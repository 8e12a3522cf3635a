#include "engine/strategies/shard_layout.h"

#include <ATen/ATen.h>

#include <map>
#include <numeric>

#include "engine/tensors/digest.h"

namespace dpcheck {
namespace {

// A view of the runs, and an index for whatever is scattered.
std::pair<at::Tensor, std::vector<at::indexing::TensorIndex>> select_part(const at::Tensor& whole,
                                                                          const std::vector<AxisPart>& axes) {
  at::Tensor view = std::ssize(axes) == whole.dim() ? whole : whole.view(-1);
  const bool scatters = std::ranges::any_of(axes, [](const AxisPart& axis) { return axis.scattered.has_value(); });
  std::vector<at::indexing::TensorIndex> index;
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    std::vector<int64_t> shape(axes.size(), 1);
    shape[axis] = -1;
    if (scatters) index.emplace_back(axes[axis].indices().to(whole.device()).view(shape));
    if (!scatters) view = view.narrow(axis, axes[axis].start, axes[axis].length);
  }
  return {view, index};
}

// Where the positions of an axis belong if each of `ranks` runs holds its share of every one of the fused parts.
at::Tensor fused_order(int64_t length, int64_t ranks, const std::vector<int64_t>& proportions) {
  std::vector<at::Tensor> parts;
  const int64_t unit = length / std::reduce(proportions.begin(), proportions.end());
  int64_t start = 0;
  for (const int64_t proportion : proportions) {
    parts.push_back(at::arange(start, start + unit * proportion, at::kLong).view({ranks, -1}));
    start += unit * proportion;
  }
  return at::cat(parts, 1).flatten();
}

// Not a run of the flattened tensor.
bool is_by_axis(const ShardLayout& layout, const PiecePlace& place) {
  return place.target >= 0 && place.axes.size() == layout.targets[place.target].shape.size();
}

void fuse(ShardLayout& layout, const Repair& fused) {
  const int64_t length = fused.integer(0);
  const at::Tensor order =
      fused_order(length, fused.integer(1), std::vector<int64_t>(fused.numbers.begin() + 2, fused.numbers.end()));
  for (std::vector<PiecePlace>& places : layout.ranks) {
    for (PiecePlace& place : places) {
      if (!is_by_axis(layout, place)) continue;
      for (size_t axis = 0; axis < place.axes.size(); ++axis) {
        AxisPart& part = place.axes[axis];
        if (layout.targets[place.target].shape[axis] == length && part.length < length)
          part.scattered = order.index_select(0, part.indices());
      }
    }
  }
}

void deal_runs(ShardLayout& layout, int64_t length) {
  std::map<std::pair<int, size_t>, int64_t> ends;  // by target and axis
  std::map<std::tuple<int, size_t, uint64_t>, int64_t> starts;
  for (std::vector<PiecePlace>& places : layout.ranks) {
    for (PiecePlace& place : places) {
      for (size_t axis = 0; axis < place.axes.size(); ++axis) {
        if (!is_by_axis(layout, place) || layout.targets[place.target].shape[axis] != length) continue;
        AxisPart& part = place.axes[axis];
        int64_t& end = ends[{place.target, axis}];
        const auto [start, is_new] = starts.try_emplace({place.target, axis, digest(part.indices())}, end);
        if (is_new) end += part.length;
        part = {start->second, part.length};
      }
    }
  }
}

}  // namespace

at::Tensor AxisPart::indices() const { return scattered ? *scattered : at::arange(start, start + length, at::kLong); }

uint64_t PiecePlace::identity() const {
  uint64_t mixed = mix_digests(1, target);
  for (const AxisPart& axis : axes)
    mixed = mix_digests(mix_digests(mixed, axis.scattered ? digest(*axis.scattered) : axis.start), axis.length);
  return target < 0 ? 0 : mixed;
}

int64_t PiecePlace::elements() const {
  return std::transform_reduce(axes.begin(), axes.end(), int64_t{1}, std::multiplies(), std::mem_fn(&AxisPart::length));
}

at::Tensor PiecePlace::take(const at::Tensor& whole) const {
  const auto [view, index] = select_part(whole, axes);
  return index.empty() ? view : view.index(index);
}

void PiecePlace::put(const at::Tensor& whole, const at::Tensor& piece) const {
  auto [view, index] = select_part(whole, axes);
  index.empty() ? view.copy_(piece.reshape(view.sizes())) : view.index_put_(index, piece.to(whole.options()));
}

ShardLayout one_rank_layout(const Pieces& whole) {
  ShardLayout layout{.ranks = {{}}};
  for (const Piece& piece : whole) {
    PiecePlace& place = layout.ranks[0].emplace_back(PiecePlace{static_cast<int>(layout.targets.size())});
    for (const int64_t length : piece.shape) place.axes.push_back({0, length});
    layout.targets.push_back({piece.name, piece.shape});
  }
  return layout;
}

ShardLayout dealt_anew(ShardLayout layout, const Trial& trial) {
  for (const Repair& runs : trial.all(repair::kShardsInRuns)) deal_runs(layout, runs.integer(0));
  for (const Repair& fused : trial.all(repair::kFusedShards)) fuse(layout, fused);
  return layout;
}

}  // namespace dpcheck
