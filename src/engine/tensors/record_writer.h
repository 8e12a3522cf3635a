// Records a run's tensors as they are produced, without ever holding a second copy of a large one.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "engine/tensors/record.h"

namespace dpcheck {

class RecordWriter {
 public:
  // From now on, a large tensor that the reference also has is compared on its own device, and only the error
  // statistics are stored. The record can then be compared with this reference only.
  void hold_against(const NamedTensors& reference);

  void add(const std::string& name, const at::Tensor& tensor);
  void add_gradient(int step, const std::string& name, const at::Tensor& gradient);
  bool has(const std::string& name) const { return names_.contains(name); }

  Descriptor finish();

  // What the tensors would take if all were kept.
  int64_t whole_bytes() const { return whole_bytes_; }

  bool folds_gradients = false;

  // If set, it gets the tensors in place of the record.
  std::function<void(const std::string&, const at::Tensor&)> diverted;

 private:
  void flush();

  Descriptor file_ = memory_file();
  NamedTensors small_;
  std::set<std::string> names_;
  std::map<std::string, at::Tensor> reference_;
  int64_t whole_bytes_ = 0;
};

}  // namespace dpcheck
