#include "virtual_gpu/shapes_only.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/host_weights.h"
#include "virtual_gpu/layouts.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/result_shapes.h"
#include "virtual_gpu/rules.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::jit::Stack;

// Below this an operator takes about a millisecond at most, and thousands of its results fit in host memory.
constexpr int64_t hollow_elements = 1 << 16;

std::atomic<bool> skipping = false;

bool holds_reals(const Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

bool large_and_real(const Tensor& tensor) {
  return is_dense(tensor) && holds_reals(tensor) && hollow_size(tensor.numel());
}

bool any_tensor(std::span<const c10::IValue> values, c10::function_ref<bool(const Tensor&)> test) {
  bool found = false;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const Tensor& tensor) { found = found || test(tensor); });
  }
  return found;
}

bool works_in_place(const c10::FunctionSchema& schema) {
  return schema.name().ends_with('_') && is_written(schema.arguments().at(0)) && schema.returns().size() <= 1;
}

/// The meta tensors that stand for one call's arguments.
class Outlines {
 public:
  Tensor of(const Tensor& tensor) {
    if (!tensor.is_cuda()) return tensor;
    const Tensor outline = at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    return pairs_.emplace_back(tensor, outline).second;
  }

  /// The argument that this meta tensor stands for, resized if it is an out=; else a new tensor on the current device.
  Tensor realise(const Tensor& outline) const {
    for (const auto& [argument, its_outline] : pairs_) {
      if (!its_outline.is_same(outline)) continue;
      return argument.sizes() == outline.sizes() ? argument : argument.resize_(outline.sizes());
    }
    return at::detail::empty_strided_generic(outline.sizes(), outline.strides(), device_allocator(),
                                             c10::DispatchKeySet(c10::DispatchKey::CUDA), outline.scalar_type());
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> pairs_;
};

}  // namespace

void set_shapes_only(bool on) { skipping = on; }

bool shapes_only() { return skipping.load(std::memory_order_relaxed); }

bool hollow_size(int64_t elements) { return shapes_only() && elements >= hollow_elements; }

bool is_hollow(const Tensor& tensor) {
  if (!shapes_only() || !tensor.is_cuda() || !is_dense(tensor) || !holds_reals(tensor)) return false;
  return hollow_size(std::max(tensor.numel(), static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize())));
}

bool skip_operator(const c10::OperatorHandle& op, Stack& stack, c10::Device device) {
  if (!shapes_only() || !device.is_cuda()) return false;
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = std::span(stack).last(schema.arguments().size());
  if (!any_tensor(arguments, holds_reals) || any_tensor(arguments, std::not_fn(is_dense))) return false;
  const bool reads_hollow = any_tensor(arguments, is_hollow);
  if (works_in_place(schema)) {
    if (reads_hollow) torch::jit::drop(stack, arguments.size() - schema.returns().size());
    return reads_hollow;
  }

  Outlines outlines;
  Stack results(arguments.begin(), arguments.end());
  for (c10::IValue& value : results) replace_tensors(value, [&](const Tensor& tensor) { return outlines.of(tensor); });
  if (!infer_result_shapes(op, results)) return false;
  if (!reads_hollow && !any_tensor(results, large_and_real)) return false;

  const c10::DeviceGuard guard(device);
  for (c10::IValue& value : results) replace_tensors(value, [&](const Tensor& one) { return outlines.realise(one); });
  torch::jit::drop(stack, arguments.size());
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

bool skip_copy(const Tensor& to, const Tensor& from) {
  // torch.load moves whole storages, as bytes.
  const bool loads = keeps_history() && from.scalar_type() == at::kByte && hollow_size(from.numel());
  if (loads && to.is_cuda() && lies_in_checkpoint(from)) return true;
  if (!is_hollow(to) && !is_hollow(from)) return false;
  if (to.is_cpu() && !(keeps_history() && make_hollow(to))) to.zero_();
  return true;
}

bool skip_collective(const c10::FunctionSchema& schema, const Stack& arguments) {
  if (!shapes_only()) return false;
  // All ranks must decide alike, so only those collectives are skipped in which they all see the same sizes.
  const std::string& name = schema.name();
  const bool symmetric =
      name.find("reduce") != name.npos || name.find("allgather") != name.npos || name == "c10d::broadcast_";
  return symmetric && any_tensor(arguments, large_and_real);
}

}  // namespace dpcheck::virtual_gpu
