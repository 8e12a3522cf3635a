// Finds each rank's pieces in the one-rank model: by their values where the ranks have cut up what one rank draws, and
// otherwise by names or by order. A layout counts only if its pieces make up every tensor exactly.
#include <ATen/ATen.h>

#include <bit>
#include <bitset>
#include <map>
#include <span>
#include <unordered_map>

#include "engine/strategies/shard_layout.h"
#include "engine/tensors/digest.h"

namespace dpcheck {
namespace {

constexpr size_t kMostHits = 256;  // of one value

at::Tensor as_floats(const at::Tensor& values) { return values.detach().to(at::kCPU, at::kFloat).contiguous(); }
std::span<const float> entries(const at::Tensor& floats) {
  return {floats.const_data_ptr<float>(), static_cast<size_t>(floats.numel())};
}

std::string owner_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

std::vector<int64_t> coordinates(int64_t position, at::IntArrayRef shape) {
  std::vector<int64_t> found(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) found[axis] = position % shape[axis];
  return found;
}

// The entries along `axis` through a point.
at::Tensor line_through(at::Tensor tensor, const std::vector<int64_t>& point, int64_t axis) {
  for (int64_t other = tensor.dim() - 1; other >= 0; --other)
    tensor = other == axis ? tensor : tensor.select(other, point[other]);
  return tensor.contiguous();
}

// A value may occur twice, so a run goes on for as long as it can.
std::optional<AxisPart> find_in_line(const at::Tensor& part, const at::Tensor& whole, int64_t likely_start) {
  std::unordered_map<float, int64_t> places;
  for (int64_t place = whole.numel(); place-- > 0;) places[entries(whole)[place]] = place;
  std::vector<int64_t> found;
  int64_t next = likely_start;
  for (const float value : entries(part)) {
    if (!places.contains(value)) return std::nullopt;
    found.push_back(next >= 0 && next < whole.numel() && entries(whole)[next] == value ? next : places[value]);
    next = found.back() + 1;
  }
  const at::Tensor indices = at::tensor(found, at::kLong);
  const AxisPart run{found.front(), part.numel()};
  return indices.equal(run.indices()) ? run : AxisPart{0, part.numel(), indices};
}

// By what torch says of it, if it is a piece of a tensor like that.
std::optional<PiecePlace> as_declared(const Piece& piece, int target, const std::vector<int64_t>& shape) {
  if (piece.shape != shape) return std::nullopt;
  PiecePlace place{target};
  for (size_t axis = 0; axis < piece.offsets.size(); ++axis)
    place.axes.push_back({piece.offsets[axis], piece.values.size(static_cast<int64_t>(axis))});
  if (place.elements() < c10::multiply_integers(shape)) return place;
  place.axes.clear();  // so that all whole copies are alike
  for (const int64_t length : shape) place.axes.push_back({0, length});
  return place;
}

class LayoutSearch {
 public:
  LayoutSearch(const Pieces& whole, const std::vector<Pieces>& ranks)
      : whole_(whole), ranks_(ranks), layout_{one_rank_layout(whole).targets} {}

  std::optional<ShardLayout> run() {
    if (match_values(); complete()) return layout_;
    if (forget(); complete()) return layout_;
    const int world = static_cast<int>(ranks_.size());
    for (int stages = 1; stages <= world; ++stages) {
      for (const bool are_neighbours : {true, false}) {
        if (world % stages == 0 && match_stages(stages, are_neighbours) && complete()) return layout_;
      }
    }
    return std::nullopt;
  }

 private:
  using Hits = std::vector<std::pair<int, int64_t>>;  // targets, and positions in them

  void forget() {
    layout_.ranks.clear();
    for (const Pieces& pieces : ranks_) layout_.ranks.emplace_back(pieces.size());
    placed_.clear();
  }

  void place(size_t rank, size_t index, const PiecePlace& found) {
    layout_.ranks[rank][index] = found;
    placed_.emplace(rank, index);
  }

  bool is_taken(size_t rank, int target) const {
    return std::ranges::count(layout_.ranks[rank], target, &PiecePlace::target) > 0;
  }

  bool covers(int target) const {
    std::map<uint64_t, int64_t> distinct;
    for (const auto& [rank, index] : placed_) {
      if (const PiecePlace& one = layout_.ranks[rank][index]; one.target == target)
        distinct[one.identity()] = one.elements();
    }
    int64_t elements = 0;
    for (const auto& [identity, count] : distinct) elements += count;
    return elements == c10::multiply_integers(whole_[target].shape);
  }

  // One pass over the whole model finds the largest entry of every piece. Constants could lie anywhere.
  void match_values() {
    forget();
    std::map<std::pair<size_t, size_t>, std::pair<int64_t, float>> pivots;
    std::unordered_map<float, Hits> hits;
    std::bitset<1U << 16U> wanted;
    const auto low_bits = [](float value) { return (std::bit_cast<uint32_t>(value) * 0x9E3779B1U) >> 16U; };
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      for (size_t index = 0; index < ranks_[rank].size(); ++index) {
        const at::Tensor values = as_floats(ranks_[rank][index].values);
        if (values.numel() == 0 || values.min().equal(values.max())) continue;
        const auto position = values.abs().argmax().item<int64_t>();
        pivots[{rank, index}] = {position, entries(values)[position]};
        hits[entries(values)[position]];
        wanted.set(low_bits(entries(values)[position]));
      }
    }
    for (int target = 0; target < std::ssize(whole_); ++target) {
      const at::Tensor values = as_floats(whole_[target].values);
      int64_t position = 0;
      for (const float value : entries(values)) {
        const auto found = wanted[low_bits(value)] ? hits.find(value) : hits.end();
        if (found != hits.end() && found->second.size() < kMostHits) found->second.emplace_back(target, position);
        ++position;
      }
    }
    for (const auto& [which, pivot] : pivots) match_piece(which.first, which.second, pivot.first, hits[pivot.second]);
    // A rank that draws its own piece from the usual seed gets the first values of one rank's tensor.
    for (int target = 0; target < std::ssize(whole_); ++target) {
      if (covers(target)) continue;
      std::erase_if(placed_, [&](const auto& one) {
        PiecePlace& found = layout_.ranks[one.first][one.second];
        return found.target == target && (found = {}).target < 0;
      });
    }
  }

  void match_piece(size_t rank, size_t index, int64_t pivot, Hits hits) {
    const Piece& piece = ranks_[rank][index];
    const at::Tensor values = as_floats(piece.values);
    std::ranges::stable_partition(hits, [&](const auto& hit) { return whole_[hit.first].name == piece.name; });
    for (const auto& [target, position] : hits) {
      if (is_taken(rank, target)) continue;
      const at::Tensor whole = as_floats(whole_[target].values).view(whole_[target].shape);
      std::optional<PiecePlace> found = as_declared(piece, target, whole_[target].shape);
      if (!found && !piece.is_flat() && values.dim() == whole.dim()) {
        const std::vector<int64_t> own = coordinates(pivot, values.sizes()),
                                   there = coordinates(position, whole.sizes());
        found.emplace(PiecePlace{target});
        for (int64_t axis = 0; found && axis < values.dim(); ++axis) {
          const std::optional<AxisPart> part =
              find_in_line(line_through(values, own, axis), line_through(whole, there, axis), there[axis] - own[axis]);
          part ? found->axes.push_back(*part) : found.reset();
        }
      }
      if (found && found->take(whole).reshape(-1).equal(values.view(-1))) return place(rank, index, *found);
    }
  }

  // Each stage has the next parameters of the model. The ranks of one stage are neighbours, or lie `stages` apart.
  bool match_stages(int stages, bool are_neighbours) {
    forget();
    const size_t each = ranks_.size() / stages;
    std::vector<size_t> starts{0};
    for (int stage = 0; stage < stages; ++stage)
      starts.push_back(starts.back() + ranks_[are_neighbours ? stage * each : stage].size());
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      const size_t stage = are_neighbours ? rank / each : rank % stages;
      if (starts.back() != whole_.size() || ranks_[rank].size() != starts[stage + 1] - starts[stage]) return false;
      for (size_t index = 0; index < ranks_[rank].size(); ++index)
        layout_.ranks[rank][index].target = static_cast<int>(starts[stage] + index);
    }
    return true;
  }

  // By its name, unless the rank numbers its layers anew: then by its neighbours.
  int target_for(size_t rank, size_t index) const {
    const Pieces& pieces = ranks_[rank];
    const auto target_of = [&](size_t other) { return layout_.ranks[rank][other].target; };
    const bool renames = std::ranges::any_of(placed_, [&](const auto& one) {
      return one.first == rank && pieces[one.second].name != whole_[target_of(one.second)].name;
    });
    if (!renames) {
      const auto named = std::ranges::find(whole_, pieces[index].name, &Piece::name);
      return named == whole_.end() ? -1 : static_cast<int>(named - whole_.begin());
    }
    for (size_t distance = 1; distance < pieces.size(); ++distance) {
      for (const size_t other : {index - distance, index + distance}) {
        if (other >= pieces.size() || !placed_.contains({rank, other})) continue;
        const int target = target_of(other) + static_cast<int>(index) - static_cast<int>(other);
        if (target >= 0 && target < std::ssize(whole_) && !is_taken(rank, target)) return target;
      }
    }
    return -1;
  }

  // A bias of zeros is cut as the weight beside it is.
  std::optional<std::pair<AxisPart, bool>> like_neighbour(size_t rank, size_t index, int64_t part, int64_t all) const {
    for (const size_t other : {index - 1, index + 1}) {
      if (!placed_.contains({rank, other}) || owner_of(ranks_[rank][other].name) != owner_of(ranks_[rank][index].name))
        continue;
      const PiecePlace& found = layout_.ranks[rank][other];
      for (size_t axis = 0; axis < found.axes.size(); ++axis) {
        if (found.axes[axis].length == part && whole_[found.target].shape[axis] == all)
          return std::pair(found.axes[axis], found.guessed);
      }
    }
    return std::nullopt;
  }

  // In the order of the ranks, of which those with equal values have the same part.
  int64_t guess_start(size_t rank, int target, size_t axis) const {
    std::vector<const Piece*> holders;
    size_t own = 0;
    for (size_t other = 0; other < ranks_.size(); ++other) {
      const auto held = std::ranges::find(layout_.ranks[other], target, &PiecePlace::target);
      if (other == rank) own = holders.size();
      if (held != layout_.ranks[other].end()) holders.push_back(&ranks_[other][held - layout_.ranks[other].begin()]);
    }
    std::vector<int64_t> starts{0};
    std::map<uint64_t, int64_t> distinct;
    for (const Piece* holder : holders) {
      starts.push_back(starts.back() + (axis < holder->shape.size() ? holder->shape[axis] : 0));
      distinct.emplace(digest(holder->values), distinct.size());
    }
    if (starts.back() == whole_[target].shape[axis]) return starts[own];
    const int64_t length = holders[own]->shape[axis];
    const int64_t parts = whole_[target].shape[axis] / length;
    return length *
           (std::ssize(distinct) == parts ? distinct[digest(holders[own]->values)] : static_cast<int64_t>(own) % parts);
  }

  std::optional<PiecePlace> cut_by_hand(size_t rank, size_t index, int target) const {
    const Piece& piece = ranks_[rank][index];
    const std::vector<int64_t>& shape = whole_[target].shape;
    if (piece.is_flat() || piece.shape.size() != shape.size()) return std::nullopt;
    PiecePlace found{target};
    int cut = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      AxisPart& part =
          found.axes.emplace_back(AxisPart{piece.offsets[axis], piece.values.size(static_cast<int64_t>(axis))});
      if (piece.shape[axis] == shape[axis]) continue;
      if (piece.shape[axis] > shape[axis] || ++cut > 1) return std::nullopt;
      if (const auto like = like_neighbour(rank, index, part.length, shape[axis])) {
        std::tie(part, found.guessed) = *like;
      } else {
        part.start += guess_start(rank, target, axis);
        found.guessed = true;
      }
    }
    return found;
  }

  // Places what is left, and says whether that makes up the model.
  bool complete() {
    std::vector<std::pair<size_t, size_t>> left;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      for (size_t index = 0; index < ranks_[rank].size(); ++index) {
        int& target = layout_.ranks[rank][index].target;
        if (ranks_[rank][index].values.numel() == 0) target = -1;
        if (ranks_[rank][index].values.numel() == 0 || placed_.contains({rank, index})) continue;
        if (target < 0) target = target_for(rank, index);
        if (target < 0) return false;
        left.emplace_back(rank, index);
      }
    }
    for (const auto& [rank, index] : left) {
      const int target = layout_.ranks[rank][index].target;
      std::optional<PiecePlace> found = as_declared(ranks_[rank][index], target, whole_[target].shape);
      if (!found) found = cut_by_hand(rank, index, target);
      if (!found) return false;
      place(rank, index, *found);
    }
    for (int target = 0; target < std::ssize(whole_); ++target) {
      if (!covers(target)) return false;
    }
    return true;
  }

  const Pieces& whole_;
  const std::vector<Pieces>& ranks_;
  ShardLayout layout_;
  std::set<std::pair<size_t, size_t>> placed_;  // ranks, and their pieces
};

}  // namespace

std::optional<ShardLayout> find_layout(const Pieces& whole, const std::vector<Pieces>& ranks) {
  return LayoutSearch(whole, ranks).run();
}

}  // namespace dpcheck
