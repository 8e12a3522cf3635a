#include "engine/bindings/shards.h"

#include "engine/intercept/interceptor.h"

namespace dpcheck {
namespace {

using Shape = std::vector<int64_t>;
using StoredAxis = std::tuple<int64_t, int64_t, std::optional<at::Tensor>>;
using StoredPlace = std::tuple<int, std::vector<StoredAxis>, bool, uint64_t>;
using StoredLayout = std::pair<std::vector<std::pair<std::string, Shape>>, std::vector<std::vector<StoredPlace>>>;

std::optional<StoredLayout> find_and_store(py::handle whole, py::handle ranks) {
  const Intercepting off(false);
  const std::optional<ShardLayout> layout = find_layout(to_pieces(whole), to_pieces_of_ranks(ranks));
  if (!layout) return std::nullopt;
  StoredLayout stored;
  for (const auto& [name, shape] : layout->targets) stored.first.emplace_back(name, shape);
  for (const std::vector<PiecePlace>& places : layout->ranks) {
    stored.second.emplace_back();
    for (const PiecePlace& place : places) {
      std::vector<StoredAxis> axes;
      axes.reserve(place.axes.size());
      for (const auto& [start, length, scattered] : place.axes) axes.emplace_back(start, length, scattered);
      stored.second.back().emplace_back(place.target, axes, place.guessed, place.identity());
    }
  }
  return stored;
}

}  // namespace

Pieces to_pieces(py::handle listed) {
  Pieces pieces;
  for (const py::handle one : listed) {
    const auto [name, shape, offsets, values, gradient] =
        one.cast<std::tuple<std::string, Shape, Shape, at::Tensor, std::optional<at::Tensor>>>();
    pieces.push_back({name, shape, offsets, values, gradient});
  }
  return pieces;
}

std::vector<Pieces> to_pieces_of_ranks(py::handle listed) {
  std::vector<Pieces> ranks;
  for (const py::handle rank : listed) ranks.push_back(to_pieces(rank));
  return ranks;
}

ShardLayout to_layout(py::handle stored) {
  const auto [targets, ranks] = stored.cast<StoredLayout>();
  ShardLayout layout;
  for (const auto& [name, shape] : targets) layout.targets.push_back({name, shape});
  for (const std::vector<StoredPlace>& places : ranks) {
    layout.ranks.emplace_back();
    for (const auto& [target, axes, guessed, identity] : places) {
      PiecePlace& place = layout.ranks.back().emplace_back(PiecePlace{target, {}, guessed});
      for (const auto& [start, length, scattered] : axes) place.axes.push_back({start, length, scattered});
    }
  }
  return layout;
}

void define_shards(py::module_& module) { module.def("find_layout", find_and_store); }

}  // namespace dpcheck
