#include "virtual_gpu/result_shapes.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones.h>

#include <unordered_map>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/shape_rules.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::jit::Stack;
using MetaKernels = std::unordered_map<c10::OperatorName, c10::SafeKernelFunction>;

const MetaKernels* collect_meta_kernels() {
  auto* kernels = new MetaKernels;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !op->hasKernelForDispatchKey(c10::DispatchKey::Meta)) continue;
    kernels->emplace(name, op->getComputedKernelForDispatchKey(c10::DispatchKey::Meta));
  }
  return kernels;
}

// Collected as this library loads, before `import torch` overrides them with Python kernels, which are slow and need
// the GIL. That also makes a prediction the same in Python and in C++.
const MetaKernels* const meta_kernels = collect_meta_kernels();

/// The shape comes from broadcasting, and the dtypes from running the CPU's kernel on one element of each operand.
void infer_pointwise(const c10::OperatorHandle& op, Stack& stack) {
  at::DimVector sizes;
  Tensor largest;
  for (c10::IValue& argument : stack) {
    replace_tensors(argument, [&](const Tensor& operand) -> Tensor {
      if (!operand.is_meta()) return operand;
      sizes = at::infer_size_dimvector(sizes, operand.sizes());
      if (!largest.defined() || operand.numel() > largest.numel()) largest = operand;
      return at::ones(at::DimVector(operand.dim(), 1), operand.scalar_type());
    });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  const bool keeps_layout = largest.sizes() == at::IntArrayRef(sizes) && largest.is_non_overlapping_and_dense();
  for (c10::IValue& result : stack) {
    replace_tensors(result, [&](const Tensor& element) -> Tensor {
      return keeps_layout ? at::detail::empty_strided_meta(sizes, largest.strides(), element.scalar_type())
                          : at::detail::empty_meta(sizes, element.scalar_type());
    });
  }
}

/// The out= form, which is what abs() and the logical operators call. Its last argument has the dtype already.
void infer_pointwise_into(Stack& stack) {
  const Tensor out = torch::jit::pop(stack).toTensor();
  at::DimVector sizes;
  for (const c10::IValue& argument : stack) {
    for_each_tensor(argument, [&](const Tensor& operand) { sizes = at::infer_size_dimvector(sizes, operand.sizes()); });
  }
  out.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  stack = {out};
}

}  // namespace

bool infer_result_shapes(const c10::OperatorHandle& op, Stack& stack) {
  try {
    if (apply_shape_rule(op.schema(), stack)) return true;
    if (const auto found = meta_kernels->find(op.operator_name()); found != meta_kernels->end()) {
      found->second.callBoxed(op, c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
      return true;
    }
    if (!op.hasTag(at::Tag::pointwise) || op.schema().returns().size() != 1) return false;
    if (op.schema().arguments().back().is_out()) {
      infer_pointwise_into(stack);
    } else {
      infer_pointwise(op, stack);
    }
    return true;
  } catch (const std::exception&) {
    return false;  // if the arguments are wrong, the CPU's kernel says so in the usual words
  }
}

}  // namespace dpcheck::virtual_gpu
