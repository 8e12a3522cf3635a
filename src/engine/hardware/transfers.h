// Copies to, from and between GPUs. Tensors here are contiguous, and a whole number of 64-bit words.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "engine/hardware/patterns.h"

namespace dpcheck {

c10::Device gpu_at(int index);
at::Tensor empty_words(int64_t bytes, c10::Device device, bool pinned = false);
Words words_in(const at::Tensor& on_host);

// What a GPU holds, even if the way to the host now and then flips a bit: two copies that agree, or a vote of three.
at::Tensor read_back(const at::Tensor& on_gpu);

// Nothing if it never arrives whole.
std::optional<at::Tensor> upload_intact(const at::Tensor& on_host, c10::Device device);

// One path, used as training uses it: by many small copies and one large one.
class Route {
 public:
  static constexpr int64_t kSmallCopies = 1024;

  Route(const at::Tensor& from, const at::Tensor& to);

  void carry();
  int64_t copies() const { return copies_; }

  // Of the fastest large copy.
  double gigabytes_per_second() const { return fastest_; }

 private:
  std::vector<at::Tensor> from_, to_;
  int64_t copies_ = 0;
  double fastest_ = 0;
};

// The size of a route's buffers.
int64_t route_bytes(const Examine& request);

}  // namespace dpcheck
