#include "engine/cpp/reducer.h"

#include <torch/csrc/autograd/engine.h>

#include "engine/parallel/collectives.h"

namespace dpcheck {

Reducer::Reducer(GroupPtr group, NamedTensors parameters, bool find_unused)
    : group_(std::move(group)), parameters_(std::move(parameters)), find_unused_(find_unused) {
  std::erase_if(parameters_, [](const auto& named) { return !named.second.requires_grad(); });
  for (size_t i = 0; i < parameters_.size(); ++i) {
    hooks_.push_back(parameters_[i].second.register_hook([this, i](const at::Tensor& /*gradient*/) { mark_ready(i); }));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): removing a hook that is there cannot fail
Reducer::~Reducer() {
  for (size_t i = 0; i < hooks_.size(); ++i) parameters_[i].second.remove_hook(hooks_[i]);
}

void Reducer::mark_ready(size_t index) {
  const std::scoped_lock lock(mutex_);
  if (!expecting_) return;
  if (ready_.empty()) torch::autograd::Engine::get_default_engine().queue_callback([this] { finish(); });
  ready_.insert(index);
}

void Reducer::finish() {
  const std::set<size_t> ready = std::exchange(ready_, {});
  expecting_ = false;
  std::vector<at::Tensor> tensors;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    TORCH_CHECK(find_unused_ || ready.contains(i), "the reduction waits for the gradient of ", parameters_[i].first);
    tensors.push_back(parameters_[i].second);
  }
  average_gradients(group_, tensors);
}

}  // namespace dpcheck
