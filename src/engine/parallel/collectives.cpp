#include "engine/parallel/collectives.h"

#include <ATen/ATen.h>

#include <map>

namespace dpcheck {
namespace {

// One collective for each dtype, however many tensors there are.
void in_flat_buckets(const std::vector<at::Tensor>& tensors, const std::function<void(at::Tensor&)>& collective) {
  const at::NoGradGuard no_grad;
  std::map<at::ScalarType, std::vector<at::Tensor>> buckets;
  for (const at::Tensor& tensor : tensors) buckets[tensor.scalar_type()].push_back(tensor.variable_data());
  for (const auto& [dtype, bucket] : buckets) {
    std::vector<at::Tensor> flat;
    for (const at::Tensor& tensor : bucket) flat.push_back(tensor.reshape(-1));
    at::Tensor joined = at::cat(flat);
    collective(joined);
    int64_t offset = 0;
    for (const at::Tensor& tensor : bucket) {
      tensor.copy_(joined.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
      offset += tensor.numel();
    }
  }
}

}  // namespace

void sum_in_place(const GroupPtr& group, const at::Tensor& tensor) {
  std::vector<at::Tensor> tensors{tensor};
  group->allreduce(tensors)->wait();
}

void broadcast_from_first(const GroupPtr& group, const std::vector<at::Tensor>& tensors) {
  in_flat_buckets(tensors, [&](at::Tensor& flat) {
    std::vector<at::Tensor> one{flat};
    group->broadcast(one)->wait();
  });
}

void average_gradients(const GroupPtr& group, const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.requires_grad()) continue;
    at::Tensor& gradient = parameter.mutable_grad();
    gradient = gradient.defined() ? gradient.to_dense() : at::zeros_like(parameter);
    gradients.push_back(gradient);
  }
  in_flat_buckets(gradients, [&](at::Tensor& flat) { sum_in_place(group, flat.div_(group->getSize())); });
}

}  // namespace dpcheck
