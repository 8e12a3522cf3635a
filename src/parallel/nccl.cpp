#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "parallel/process_group.h"

extern "C" void dpcheck_make_nccl(const dpcheck::StorePtr& store, int rank, int world,
                                  c10::intrusive_ptr<c10d::Backend>& backend) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = dpcheck::kRankTimeout;
  backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, world, options);
}
