#pragma once

#include <memory>
#include <mutex>

#include "engine/parallel/process_group.h"
#include "engine/tensors/record.h"

namespace dpcheck {

// DistributedDataParallel's part in backward, for C++ modules: the ranks' gradients are averaged when the backward
// of a synchronised call ends.
class Reducer {
 public:
  Reducer(GroupPtr group, NamedTensors parameters, bool find_unused);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  void expect_backward() { expecting_ = true; }

 private:
  void mark_ready(size_t index);
  void finish();

  GroupPtr group_;
  NamedTensors parameters_;  // those that were trained when the model was wrapped
  bool find_unused_;
  std::vector<unsigned> hooks_;
  std::mutex mutex_;
  std::set<size_t> ready_;
  bool expecting_ = false;
};

}  // namespace dpcheck
