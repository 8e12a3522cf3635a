// LSTM, GRU and plain RNN layers. They are composite operators, so they are caught above autograd: the operands are
// copied to the CPU, differentiably, and the CPU's own layer runs there at its own speed.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

#include "virtual_gpu/kernels.h"
#include "virtual_gpu/shapes_only.h"
#include "virtual_gpu/stand_ins/cudnn_rules.h"
#include "virtual_gpu/stand_ins/rnn_footprint.h"
#include "virtual_gpu/stand_ins/rnn_layers.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::jit::Stack;

// Layer by layer, so that the dropout between them draws from the device's generator and not the CPU's.
Tensors call_with_dropout(const c10::OperatorHandle& op, const Layers& layers, c10::Device device) {
  const int64_t directions = layers.bidirectional ? 2 : 1;
  const auto weights_each = std::ssize(layers.weights) / layers.count;
  std::vector<Tensors> final_states(layers.state.size());
  Layers one = layers;
  one.count = 1;
  one.dropout = 0;
  for (int64_t layer = 0; layer < layers.count; ++layer) {
    if (layer > 0) one.input = at::dropout(one.input.to(device), layers.dropout, /*train=*/true).cpu();
    const auto first_weight = layers.weights.begin() + layer * weights_each;
    one.weights.assign(first_weight, first_weight + weights_each);
    for (size_t i = 0; i < one.state.size(); ++i)
      one.state[i] = layers.state[i].narrow(0, layer * directions, directions);
    const Tensors results = call(op, one);
    one.input = results[0];
    for (size_t i = 0; i < one.state.size(); ++i) final_states[i].push_back(results[i + 1]);
  }
  Tensors results{one.input};
  for (const Tensors& state : final_states) results.push_back(at::cat(state));
  return results;
}

RnnSizes measure(const c10::OperatorHandle& op, const Layers& layers) {
  const std::string& name = op.schema().name();
  const bool packed = layers.batch_sizes.defined();
  const int64_t hidden = layers.state.back().size(-1);
  const int64_t emitted = layers.state.front().size(-1);
  return {.cell = name == "aten::lstm"  ? Cell::lstm
                  : name == "aten::gru" ? Cell::gru
                                        : Cell::plain,
          .input = layers.input.size(-1),
          .hidden = hidden,
          .projection = emitted == hidden ? 0 : emitted,
          .layers = layers.count,
          .directions = layers.bidirectional ? 2 : 1,
          .rows = layers.state.front().size(1),
          .steps = packed ? layers.batch_sizes.numel() : layers.input.size(layers.batch_first ? 1 : 0),
          .tokens = layers.input.numel() / layers.input.size(-1),
          .packed = packed,
          .element_bytes = layers.input.element_size(),
          .bfloat16 = layers.input.scalar_type() == at::kBFloat16,
          .training = layers.train,
          .dropout = layers.drops()};
}

Tensors run_on_host(const c10::OperatorHandle& op, Layers& layers) {
  const at::TensorOptions options = layers.input.options();
  // Mixed dtypes are left as they are, for the CPU to reject.
  const bool uniform =
      std::ranges::all_of(layers.operands(), [&](const Tensor& tensor) { return tensor.dtype() == options.dtype(); });
  layers.transform([uniform](const Tensor& tensor) { return uniform ? widened(tensor.cpu()) : tensor.cpu(); });
  return layers.drops() ? call_with_dropout(op, layers, options.device()) : call(op, layers);
}

void check_device(const Tensor& input, const Tensors& tensors, const char* role) {
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.device() == input.device(), "Input and ", role,
                " tensors are not at the same device, found input tensor at ", input.device(), " and ", role,
                " tensor at ", tensor.device());
  }
}

void recur(const c10::OperatorHandle& op, Stack* stack) {
  Layers layers = pop_layers(op.schema(), *stack);
  TORCH_CHECK(layers.state.size() + 1 == op.schema().returns().size(), "lstm expects two hidden states");
  check_device(layers.input, layers.state, "hidden");
  check_device(layers.input, layers.weights, "parameter");
  TORCH_CHECK(!layers.batch_sizes.defined() || layers.batch_sizes.is_cpu(),
              "batch_sizes tensor should be on CPU, but got ", layers.batch_sizes.device());

  const bool cudnn = uses_cudnn(layers.input);
  // flatten_parameters() has put a module's own weights in one buffer, and autocast casts into one. A DataParallel
  // replica's weights are separate tensors, unless it flattens them too.
  const bool autocast = at::autocast::is_autocast_enabled(c10::kCUDA);
  const bool is_flat = layers.weights.front().is_alias_of(layers.weights.back());
  const bool gathers_weights = cudnn && !autocast && !is_flat && !std::ranges::all_of(layers.weights, &Tensor::is_leaf);
  if (autocast) {
    const at::ScalarType narrow = cudnn ? cudnn_autocast_dtype() : at::autocast::get_autocast_dtype(c10::kCUDA);
    layers.transform([narrow](const Tensor& tensor) { return at::autocast::cached_cast(narrow, tensor, c10::kCUDA); });
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (cudnn) check_cudnn_arguments(layers.input, layers.state, layers.weights);

  const at::TensorOptions options = layers.input.options();
  Tensors saved = layers.operands();
  std::optional<RnnCall> counted;
  if (std::ranges::all_of(saved, is_ordinary)) {
    counted = RnnCall{measure(op, layers), saved, layers.batch_first, cudnn, gathers_weights};
  }
  if (counted &&
      (hollow_size(counted->sizes.tokens * counted->sizes.hidden) || std::ranges::any_of(saved, is_hollow))) {
    for (const Tensor& result : hollow_results(*counted)) stack->emplace_back(result);
    return;
  }
  const Tensors results = run_on_host(op, layers);
  for (const Tensor& result : counted ? results_on_device(*counted, results) : results) {
    stack->emplace_back(result.to(options));
  }

  if (!cudnn) return;
  saved.push_back(torch::jit::peek(*stack, 0, results.size()).toTensor());
  restrict_backward(results, layers.train, saved);
  forbid_double_backward(layers.operands());
}

// As cuDNN does, it copies the weights into one new buffer, and makes each of them a view of that.
void flatten_weights(const c10::OperatorHandle& op, Stack* stack) {
  const Tensors weights = torch::jit::pop(*stack, op.schema().arguments().size()).front().toTensorVector();
  int64_t elements = 0;
  for (const Tensor& weight : weights) elements += weight.numel();
  const Tensor buffer = at::empty({elements}, weights.at(0).options());
  int64_t start = 0;
  for (const Tensor& weight : weights) {
    weight.set_(buffer.narrow(0, start, weight.numel()).view_as(weight).copy_(weight));
    start += weight.numel();
  }
  stack->emplace_back(buffer);
}

}  // namespace

void install_rnn() {
  register_kernel({"aten::_cudnn_rnn_flatten_weight", ""}, c10::DispatchKey::CUDA,
                  c10::KernelFunction::makeFromBoxedFunction<&flatten_weights>());
  for (const char* name : rnn_operators) {
    for (const char* form : {"input", "data"}) {
      // Inference mode skips the autograd key.
      for (const auto key : {c10::DispatchKey::AutogradCUDA, c10::DispatchKey::CUDA}) {
        register_kernel({name, form}, key, c10::KernelFunction::makeFromBoxedFunction<&recur>());
      }
    }
  }
}

}  // namespace dpcheck::virtual_gpu
