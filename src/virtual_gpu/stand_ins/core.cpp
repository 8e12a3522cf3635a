// Allocation, copies, and the small operators that composites call only for CUDA tensors.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/custom_function.h>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/faults.h"
#include "virtual_gpu/guesses.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/kernels.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/shapes_only.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using std::optional;

constexpr c10::DispatchKeySet cuda_keys(c10::DispatchKey::CUDA);

c10::Device prepare_allocation(optional<at::Device> device, optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  shadow_new_operators();
  return device.value_or(c10::kCUDA);
}

Tensor empty(c10::SymIntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
             optional<at::Device> device, optional<bool> pinned, optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(prepare_allocation(device, pinned));
  return at::detail::empty_generic(C10_AS_INTARRAYREF_SLOW(sizes), device_allocator(), cuda_keys,
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout> /*layout*/, optional<at::Device> device, optional<bool> pinned) {
  const c10::DeviceGuard guard(prepare_allocation(device, pinned));
  return at::detail::empty_strided_generic(C10_AS_INTARRAYREF_SLOW(sizes), C10_AS_INTARRAYREF_SLOW(strides),
                                           device_allocator(), cuda_keys, c10::dtype_or_default(dtype));
}

Tensor& copy(Tensor& to, const Tensor& from, bool /*non_blocking*/) {
  const BelowAutograd below_autograd;
  if (keeps_history()) follow_copy(to, from);
  if (skip_copy(to, from)) return to;
  Aliases aliases;
  aliases.to_host(to).copy_(aliases.to_host(from));
  if (injected_fault != FaultKind::none) fault_in_copy(from.device(), to.device(), aliases.to_host(to));
  return to;
}

void record_stream(Tensor& /*tensor*/, at::Stream /*stream*/) {}

// The CPU's kernel would draw from the CPU's generator.
std::tuple<Tensor, Tensor> dropout(const Tensor& input, double probability, optional<bool> train) {
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  TORCH_CHECK_NOT_IMPLEMENTED(input.is_floating_point(), "\"fused_dropout\" not implemented for '", input.scalar_type(),
                              "'");
  Tensor factors = at::empty_like(input).bernoulli_(1 - probability);
  Tensor mask = factors.to(at::kBool);
  if (probability < 1) factors.div_(1 - probability);
  return {factors.mul_(input), mask};
}

// Only CUDA's softmax can read float16 and write float32, which autocast asks for.
template <Tensor (*kernel)(const Tensor&, int64_t, bool)>
Tensor softmax(const Tensor& input, int64_t axis, bool half_to_float) {
  const BelowAutograd below_autograd;
  Aliases aliases;
  const Tensor host = aliases.to_host(input);
  Tensor result = is_hollow(input)
                      ? at::empty(input.sizes(), half_to_float ? input.options().dtype(at::kFloat) : input.options())
                      : aliases.to_device(kernel(half_to_float ? widened(host) : host, axis, false), input.device());
  if (keeps_history()) follow_copy(result, input);
  return result;
}

template <Tensor (*kernel)(const Tensor&, const Tensor&, int64_t, at::ScalarType)>
Tensor softmax_backward(const Tensor& gradient, const Tensor& output, int64_t axis, at::ScalarType input_dtype) {
  TORCH_CHECK(gradient.device() == output.device(), "Expected all tensors to be on the same device, but found ",
              gradient.device(), " and ", output.device());
  const BelowAutograd below_autograd;
  if (is_hollow(output)) return at::empty(output.sizes(), output.options().dtype(input_dtype));
  Aliases aliases;
  const Tensor result = kernel(aliases.to_host(gradient), aliases.to_host(output), axis, gradient.scalar_type());
  return aliases.to_device(result.to(input_dtype), output.device());
}

// The products that take `out_dtype` exist on CUDA alone. Their factors are widened, and the plain product is taken.
void product_in_dtype(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto first = stack->end() - std::ssize(schema.arguments());
  const auto dtype = first + schema.argumentIndexWithName("out_dtype").value_or(0);
  for (auto factor = first; factor != dtype; ++factor) *factor = factor->toTensor().to(dtype->toScalarType());
  stack->erase(dtype);
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(schema.name().c_str(), schema.is_mutable() ? "out" : "")
      .callBoxed(stack);
}

void answer_no(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(false);
}

/// Takes the memory of the fused kernel, which keeps only its input and a number for each row.
struct HollowRmsNorm : torch::autograd::Function<HollowRmsNorm> {
  using Tensors = std::vector<Tensor>;

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList operands, int64_t rows) {
    const Tensor scales = at::empty({rows, 1}, operands[0].options().dtype(at::kFloat));
    Tensors saved = operands.vec();
    saved.push_back(scales);
    context->save_for_backward(saved);
    context->mark_non_differentiable({scales});
    return {at::empty_like(operands[0]), scales};
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& /*gradients*/) {
    Tensors gradients = context->get_saved_variables();
    gradients.back() = Tensor();  // for `rows`
    for (Tensor& one : gradients) one = one.defined() ? at::empty_like(one) : one;
    return gradients;
  }
};

void rms_norm(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto in = torch::jit::last(*stack, op.schema().arguments().size());
  std::vector<Tensor> operands{in[0].toTensor()};
  if (!is_hollow(operands[0])) return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  if (in[2].isTensor() && in[2].toTensor().defined()) operands.push_back(in[2].toTensor());
  const int64_t rows = operands[0].numel() / c10::multiply_integers(in[1].toIntVector());
  torch::jit::drop(*stack, in.size());
  for (const Tensor& result : HollowRmsNorm::apply(at::TensorList(operands), rows)) stack->emplace_back(result);
}

}  // namespace

void install_core(torch::Library& cuda) {
  cuda.impl("empty.memory_format", &empty);
  cuda.impl("empty_strided", &empty_strided);
  cuda.impl("copy_", &copy);
  cuda.impl("record_stream", &record_stream);
  cuda.impl("native_dropout", &dropout);
  cuda.impl("_softmax", &softmax<at::_softmax>);
  cuda.impl("_log_softmax", &softmax<at::_log_softmax>);
  cuda.impl("_softmax_backward_data", &softmax_backward<at::_softmax_backward_data>);
  cuda.impl("_log_softmax_backward_data", &softmax_backward<at::_log_softmax_backward_data>);

  for (const char* question : {"aten::_use_cudnn_ctc_loss", "aten::_use_miopen_ctc_loss"}) {
    for (const char* overload : {"", "Tensor"}) {
      register_kernel({question, overload}, c10::DispatchKey::CUDA,
                      c10::KernelFunction::makeFromBoxedFunction<&answer_no>());
    }
  }
  for (const char* product : {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"}) {
    for (const char* overload : {"dtype", "dtype_out"}) {
      register_kernel({product, overload}, c10::DispatchKey::CUDA,
                      c10::KernelFunction::makeFromBoxedFunction<&product_in_dtype>());
    }
  }
  // Decomposed above autograd, so that its CUDA-only backward is never called.
  register_kernel({"aten::_fused_rms_norm", ""}, c10::DispatchKey::AutogradCUDA,
                  c10::KernelFunction::makeFromBoxedFunction<&rms_norm>());
}

}  // namespace dpcheck::virtual_gpu
