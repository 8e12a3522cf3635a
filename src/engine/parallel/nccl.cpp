// Newer releases of torch have only the rewritten back end.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "engine/parallel/process_group.h"

extern "C" void dpcheck_make_nccl(const dpcheck::StorePtr& store, int rank, int world,
                                  c10::intrusive_ptr<c10d::Backend>& backend) {
  auto options = NcclBackend::Options::create();
  options->timeout = dpcheck::kRankTimeout;
  backend = c10::make_intrusive<NcclBackend>(store, rank, world, options);
}
