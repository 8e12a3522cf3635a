// Pieces and layouts as the tuples that dpcheck/_live/shards.py makes and stores.
#pragma once

#include "engine/bindings/values.h"
#include "engine/strategies/shard_layout.h"

namespace dpcheck {

Pieces to_pieces(py::handle listed);
std::vector<Pieces> to_pieces_of_ranks(py::handle listed);
ShardLayout to_layout(py::handle stored);

void define_shards(py::module_& module);

}  // namespace dpcheck
