// The arguments of a call to LSTM, GRU or plain RNN layers, in one struct.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <array>
#include <vector>

namespace dpcheck::virtual_gpu {

using Tensors = std::vector<at::Tensor>;

inline constexpr std::array rnn_operators{"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"};

/// The arguments of any of the eight operators. A packed form has batch_sizes, and a padded one batch_first.
struct Layers {
  at::Tensor input;
  at::Tensor batch_sizes;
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
    for (at::Tensor& tensor : state) tensor = function(tensor);
    for (at::Tensor& tensor : weights) tensor = function(tensor);
  }

  bool drops() const { return train && dropout > 0 && count > 1; }

  Tensors operands() const {
    Tensors all{input};
    all.insert(all.end(), state.begin(), state.end());
    all.insert(all.end(), weights.begin(), weights.end());
    return all;
  }
};

Layers pop_layers(const c10::FunctionSchema& schema, torch::jit::Stack& stack);

/// The output, then the final state.
Tensors call(const c10::OperatorHandle& op, const Layers& layers);

/// Not empty, and under no tracing or function transform, which our own autograd functions would break.
bool is_ordinary(const at::Tensor& tensor);

}  // namespace dpcheck::virtual_gpu
