// LSTM, GRU and plain RNN layers. They are composite operators, so they are caught above autograd: the operands are
// copied to the CPU, differentiably, and the CPU's own layer runs there at its own speed.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>

#include <algorithm>
#include <vector>

#include "virtual_gpu/kernels.h"
#include "virtual_gpu/stand_ins/cudnn_rules.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::jit::Stack;
using Tensors = std::vector<Tensor>;

/// The arguments of any of the eight operators. A packed form has batch_sizes, and a padded one batch_first.
struct Layers {
  Tensor input;
  Tensor batch_sizes;
  Tensors state;  // h, and c for an LSTM
  Tensors weights;
  bool has_biases;
  int64_t count;
  double dropout;
  bool train;
  bool bidirectional;
  bool batch_first;

  template <class Function>
  void transform(Function function) {
    input = function(input);
    for (Tensor& tensor : state) tensor = function(tensor);
    for (Tensor& tensor : weights) tensor = function(tensor);
  }

  Tensors operands() const {
    Tensors all{input};
    all.insert(all.end(), state.begin(), state.end());
    all.insert(all.end(), weights.begin(), weights.end());
    return all;
  }
};

Layers pop_layers(const c10::FunctionSchema& schema, Stack& stack) {
  const Stack arguments = torch::jit::pop(stack, schema.arguments().size());
  const bool packed = schema.overload_name() == "data";
  auto next = arguments.begin();
  // A braced list is evaluated from left to right.
  return {.input = next++->toTensor(),
          .batch_sizes = packed ? next++->toTensor() : Tensor(),
          .state = next->isTensor() ? Tensors{next++->toTensor()} : next++->toTensorVector(),
          .weights = next++->toTensorVector(),
          .has_biases = next++->toBool(),
          .count = next++->toInt(),
          .dropout = next++->toDouble(),
          .train = next++->toBool(),
          .bidirectional = next++->toBool(),
          .batch_first = !packed && next->toBool()};
}

/// The output, then the final state.
Tensors call(const c10::OperatorHandle& op, const Layers& layers) {
  Stack stack{layers.input};
  if (layers.batch_sizes.defined()) stack.emplace_back(layers.batch_sizes);
  stack.push_back(op.schema().name() == "aten::lstm" ? c10::IValue(layers.state) : c10::IValue(layers.state[0]));
  torch::jit::push(stack, layers.weights, layers.has_biases, layers.count, layers.dropout, layers.train,
                   layers.bidirectional);
  if (!layers.batch_sizes.defined()) stack.emplace_back(layers.batch_first);
  op.callBoxed(stack);
  Tensors results;
  for (const c10::IValue& result : stack) results.push_back(result.toTensor());
  return results;
}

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

// Measured on an H100: for each hidden unit of each layer and step, 6 values stay behind after an LSTM's forward pass,
// 7 after a GRU's and 2 after a plain RNN's. The output is among them, and is already counted as a tensor.
size_t reserve_elements(const c10::OperatorHandle& op, const Layers& layers) {
  if (layers.input.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || layers.input.numel() == 0) return 0;
  const std::string& name = op.schema().name();
  const int64_t kept = name == "aten::lstm" ? 6 : name == "aten::gru" ? 7 : 2;
  const int64_t tokens = layers.input.numel() / layers.input.size(-1);
  const int64_t units = layers.state.back().size(-1) * (layers.bidirectional ? 2 : 1);
  return tokens * units * (kept * layers.count - 1);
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
  if (at::autocast::is_autocast_enabled(c10::kCUDA)) {
    const at::ScalarType narrow = cudnn ? cudnn_autocast_dtype() : at::autocast::get_autocast_dtype(c10::kCUDA);
    layers.transform([narrow](const Tensor& tensor) { return at::autocast::cached_cast(narrow, tensor, c10::kCUDA); });
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (cudnn) check_cudnn_arguments(layers.input, layers.state, layers.weights);

  const at::TensorOptions options = layers.input.options();
  Tensors saved = layers.operands();
  // Mixed dtypes are left as they are, for the CPU to reject.
  const bool uniform =
      std::ranges::all_of(saved, [&](const Tensor& tensor) { return tensor.dtype() == options.dtype(); });
  layers.transform([uniform](const Tensor& tensor) { return uniform ? widened(tensor.cpu()) : tensor.cpu(); });
  if (at::GradMode::is_enabled()) {
    hold_reserve(layers.operands(), options.device(), reserve_elements(op, layers) * options.dtype().itemsize());
  }
  const bool drops = layers.train && layers.dropout > 0 && layers.count > 1;
  const Tensors results = drops ? call_with_dropout(op, layers, options.device()) : call(op, layers);
  for (const Tensor& result : results) stack->emplace_back(result.to(options));

  if (!cudnn) return;
  saved.push_back(torch::jit::peek(*stack, 0, results.size()).toTensor());
  restrict_backward(results, layers.train, saved);
  forbid_double_backward(layers.operands());
}

}  // namespace

void install_rnn() {
  for (const char* name : {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}) {
    for (const char* form : {"input", "data"}) {
      // Inference mode skips the autograd key.
      for (const auto key : {c10::DispatchKey::AutogradCUDA, c10::DispatchKey::CUDA}) {
        register_kernel({name, form}, key, c10::KernelFunction::makeFromBoxedFunction<&recur>());
      }
    }
  }
}

}  // namespace dpcheck::virtual_gpu
