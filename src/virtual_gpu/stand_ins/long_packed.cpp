// The CPU's layer slices a packed input once for each time step, and each slice's backward fills a gradient of the
// whole input, so the cost grows with the square of the length. Here the same layer gets a stretch of time at once.
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "virtual_gpu/kernels.h"
#include "virtual_gpu/stand_ins/rnn_layers.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

constexpr int64_t stretch_steps = 16;

c10::IntArrayRef rows_by_step(const at::Tensor& batch_sizes) {
  return {batch_sizes.const_data_ptr<int64_t>(), static_cast<size_t>(batch_sizes.numel())};
}

/// Irregular arguments go to the CPU's own layer, which computes them or raises its usual error.
bool is_long_and_regular(const Layers& layers) {
  const at::Tensor& sizes = layers.batch_sizes;
  const Tensors operands = layers.operands();
  if (!std::ranges::all_of(operands, is_ordinary) || !is_ordinary(sizes) || sizes.numel() <= 2 * stretch_steps ||
      sizes.dim() != 1 || sizes.scalar_type() != at::kLong || !sizes.is_contiguous() || !at::GradMode::is_enabled())
    return false;
  const c10::IntArrayRef rows = rows_by_step(sizes);
  const int64_t passes = layers.count * (layers.bidirectional ? 2 : 1);
  const auto suits = [&](const at::Tensor& state) {
    return state.dim() == 3 && state.size(0) == passes && state.size(1) == rows.front();
  };
  return passes > 0 && std::ssize(layers.weights) % passes == 0 && std::ranges::all_of(layers.state, suits) &&
         std::ranges::is_sorted(rows, std::greater()) && rows.back() > 0 && layers.input.dim() == 2 &&
         std::reduce(rows.begin(), rows.end()) == layers.input.size(0);
}

/// The order of packed entries in which every row runs from its own end to its start. It is its own inverse.
at::Tensor reversing_order(c10::IntArrayRef rows) {
  std::vector<int64_t> starts(rows.size());
  std::exclusive_scan(rows.begin(), rows.end(), starts.begin(), int64_t{0});
  std::vector<int64_t> order(starts.back() + rows.back());
  size_t length = rows.size();
  for (int64_t row = 0; row < rows.front(); ++row) {
    while (rows[length - 1] <= row) --length;
    for (size_t step = 0; step < length; ++step) order[starts[step] + row] = starts[length - 1 - step] + row;
  }
  return at::tensor(order);
}

/// One layer in one direction. Returns the output, and leaves the final state in `one`.
at::Tensor run_in_stretches(const c10::OperatorHandle& op, Layers& one) {
  const Tensors stretches = one.batch_sizes.split(stretch_steps);
  std::vector<int64_t> entries;
  for (const at::Tensor& sizes : stretches) entries.push_back(sizes.sum().item<int64_t>());
  const Tensors inputs = one.input.split_with_sizes(entries);
  Tensors outputs;
  for (size_t i = 0; i < stretches.size(); ++i) {
    Layers part = one;
    std::tie(part.input, part.batch_sizes) = std::tie(inputs[i], stretches[i]);
    const int64_t running = rows_by_step(stretches[i]).front();
    for (at::Tensor& state : part.state) state = state.narrow(1, 0, running);
    const Tensors results = call(op, part);
    outputs.push_back(results[0]);
    for (size_t k = 0; k < one.state.size(); ++k)
      one.state[k] = at::cat({results[k + 1], one.state[k].slice(1, running).to(results[k + 1].dtype())}, 1);
  }
  return at::cat(outputs);
}

void recur_packed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::Stack arguments = *stack;
  const Layers layers = pop_layers(op.schema(), arguments);
  if (!is_long_and_regular(layers) || layers.state.size() + 1 != op.schema().returns().size())
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);

  const int64_t directions = layers.bidirectional ? 2 : 1;
  const int64_t weights_each = std::ssize(layers.weights) / layers.count / directions;
  const at::Tensor reversing = layers.bidirectional ? reversing_order(rows_by_step(layers.batch_sizes)) : at::Tensor();
  std::vector<Tensors> final_states(layers.state.size());
  at::Tensor entries = layers.input;
  for (int64_t layer = 0; layer < layers.count; ++layer) {
    if (layer > 0 && layers.drops()) entries = at::dropout(entries, layers.dropout, /*train=*/true);
    Tensors outputs;
    for (int64_t backwards = 0; backwards < directions; ++backwards) {
      const auto turned = [&](const at::Tensor& data) {
        return backwards != 0 ? data.index_select(0, reversing) : data;
      };
      const int64_t pass = layer * directions + backwards;
      Layers one = layers;
      std::tie(one.input, one.count, one.dropout, one.bidirectional) = std::tuple(turned(entries), 1, 0.0, false);
      one.weights = c10::ArrayRef(layers.weights).slice(pass * weights_each, weights_each).vec();
      for (at::Tensor& state : one.state) state = state.narrow(0, pass, 1);
      outputs.push_back(turned(run_in_stretches(op, one)));
      for (size_t k = 0; k < one.state.size(); ++k) final_states[k].push_back(one.state[k]);
    }
    entries = at::cat(outputs, 1);
  }
  *stack = std::move(arguments);
  stack->emplace_back(entries);
  for (const Tensors& state : final_states) stack->emplace_back(at::cat(state));
}

}  // namespace

void install_long_packed() {
  for (const char* name : rnn_operators) {
    register_kernel({name, "data"}, c10::DispatchKey::AutogradCPU,
                    c10::KernelFunction::makeFromBoxedFunction<&recur_packed>());
  }
}

}  // namespace dpcheck::virtual_gpu
