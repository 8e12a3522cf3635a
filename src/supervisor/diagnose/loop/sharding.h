// How a script's model is spread over its ranks, if each has only a part of it.
#pragma once

#include "supervisor/workers/script_runner.h"

namespace dpcheck {

struct Sharding {
  // By rank and piece. Equal for copies, and 0 for an empty piece.
  std::vector<std::vector<uint64_t>> places;
  std::vector<int> data_ranks;  // that compute what rank 0 does, for other rows
  int64_t elements = 0;         // of the whole model
  bool is_guessed = false;      // see PiecePlace
  std::string why_no_layout;

  // The first rank that holds the same pieces.
  int part_of(int rank) const;
  int count_parts() const;
};

// If the model may be sharded, this runs the script on one rank. If it is, the runner gets its strategy.
std::optional<Sharding> find_sharding(ScriptRunner& runner);

}  // namespace dpcheck
