// Note [Shard layouts]
// A sharded model is checked against the same script on one rank. The layout says where in that model's tensors each
// piece lies that a rank holds. With it, weights go from whole tensors to the ranks, and gradients the other way, so
// FSDP, tensor parallelism and pipelines need nothing else of their own.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"

namespace dpcheck {

// What a rank holds of one parameter. For a tensor that the script has cut by hand, that seems to be all of it.
struct Piece {
  std::string name;
  std::vector<int64_t> shape;    // of the parameter
  std::vector<int64_t> offsets;  // on each axis, or just one into the flattened parameter
  at::Tensor values;
  std::optional<at::Tensor> gradient;

  bool is_flat() const { return offsets.size() != shape.size(); }
};
using Pieces = std::vector<Piece>;

// Some positions along one axis.
struct AxisPart {
  int64_t start = 0;
  int64_t length = 0;
  std::optional<at::Tensor> scattered;  // where they are no run

  at::Tensor indices() const;
};

struct PiecePlace {
  int target = -1;             // of an empty piece, none
  std::vector<AxisPart> axes;  // or just one, of the flattened target
  bool guessed = false;        // the rank has drawn it by itself, and nothing says where it belongs

  // Equal for copies.
  uint64_t identity() const;
  int64_t elements() const;
  at::Tensor take(const at::Tensor& whole) const;
  void put(const at::Tensor& whole, const at::Tensor& piece) const;
};

struct ShardLayout {
  struct Target {
    std::string name;
    std::vector<int64_t> shape;
  };
  std::vector<Target> targets;                 // the one-rank model's parameters
  std::vector<std::vector<PiecePlace>> ranks;  // in the order of each rank's pieces
};

// From the weights that both runs start with. Nothing if the ranks' pieces do not make up the one-rank model.
std::optional<ShardLayout> find_layout(const Pieces& whole, const std::vector<Pieces>& ranks);

// The layout of a model that is not cut.
ShardLayout one_rank_layout(const Pieces& whole);

// With the trial's repairs of the layout.
ShardLayout dealt_anew(ShardLayout layout, const Trial& trial);

}  // namespace dpcheck
