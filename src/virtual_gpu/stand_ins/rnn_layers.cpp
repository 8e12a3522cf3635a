#include "virtual_gpu/stand_ins/rnn_layers.h"

#include <ATen/TensorSubclassLikeUtils.h>

namespace dpcheck::virtual_gpu {

Layers pop_layers(const c10::FunctionSchema& schema, torch::jit::Stack& stack) {
  const torch::jit::Stack arguments = torch::jit::pop(stack, schema.arguments().size());
  const bool packed = schema.overload_name() == "data";
  auto next = arguments.begin();
  // A braced list is evaluated from left to right.
  return {.input = next++->toTensor(),
          .batch_sizes = packed ? next++->toTensor() : at::Tensor(),
          .state = next->isTensor() ? Tensors{next++->toTensor()} : next++->toTensorVector(),
          .weights = next++->toTensorVector(),
          .has_biases = next++->toBool(),
          .count = next++->toInt(),
          .dropout = next++->toDouble(),
          .train = next++->toBool(),
          .bidirectional = next++->toBool(),
          .batch_first = !packed && next->toBool()};
}

Tensors call(const c10::OperatorHandle& op, const Layers& layers) {
  torch::jit::Stack stack{layers.input};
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

bool is_ordinary(const at::Tensor& tensor) {
  return !tensor.key_set().has_any(at::kFunctorchWrappedTensors.add(c10::DispatchKey::Python)) &&
         !tensor._fw_grad(/*level=*/0).defined() && tensor.sym_numel() != 0;
}

}  // namespace dpcheck::virtual_gpu
