#include "engine/memory/kept.h"

#include <torch/csrc/autograd/function.h>

#include <set>

#include "engine/tensors/tree.h"

namespace dpcheck {

int64_t count_bytes(const Value& kept) {
  int64_t bytes = 0;
  visit(kept, "", [&](const Value& value, const std::string& /*path*/) {
    if (value.has_tensor()) bytes += value.tensor.numel() * value.tensor.element_size();
  });
  return bytes;
}

int64_t count_nodes(const Value& kept) {
  std::vector<const torch::autograd::Node*> waiting;
  visit(kept, "", [&](const Value& value, const std::string& /*path*/) {
    if (value.has_tensor()) waiting.push_back(value.tensor.grad_fn().get());
  });
  std::set<const torch::autograd::Node*> seen;
  while (!waiting.empty()) {
    const torch::autograd::Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    for (const auto& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return std::ssize(seen);
}

}  // namespace dpcheck
