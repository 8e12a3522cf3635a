// The rendezvous store of the ranks, and the process groups of C++ models.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "protocol/trial.h"

namespace dpcheck {

using StorePtr = c10::intrusive_ptr<c10d::Store>;
using GroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

// The supervisor enforces the deadlines, so this is long enough never to expire first.
inline constexpr std::chrono::hours kRankTimeout{24};

// Serves a store from this process for as long as it lives, and returns the port.
int open_store(bool loopback);

// The store of the placement's group. A world of one needs no server.
StorePtr group_store(const RankPlacement& placement);

// NCCL on real GPUs, Gloo on virtual ones.
GroupPtr make_group(const RankPlacement& placement, Devices devices);

// In libdpcheck_cuda.so, which only workers on real GPUs load.
using NcclFactory = void (*)(const StorePtr&, int rank, int world, c10::intrusive_ptr<c10d::Backend>& backend);
inline constexpr const char* kNcclFactoryName = "dpcheck_make_nccl";

}  // namespace dpcheck
