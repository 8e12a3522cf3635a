#include "virtual_gpu/host_kernel.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <array>
#include <span>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/argument_checks.h"
#include "virtual_gpu/cards.h"
#include "virtual_gpu/devices.h"
#include "virtual_gpu/faults.h"
#include "virtual_gpu/generator.h"
#include "virtual_gpu/guesses.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/kernels.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/refusal.h"
#include "virtual_gpu/shapes_only.h"
#include "virtual_gpu/widening.h"
#include "virtual_gpu/workspace.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::KernelFunction;
using c10::OperatorHandle;
using torch::jit::Stack;

std::span<c10::IValue> top(Stack& stack, size_t count) { return std::span(stack).last(count); }

// A few CPU kernels lack an option that CUDA's have, such as LU without pivoting, and say so in these words.
bool blames_the_cpu(std::string_view message) {
  constexpr std::array phrases{"not implemented on the CPU", "on CPU does not support", "MKL FFT doesn't support"};
  return std::ranges::any_of(phrases, [&](const char* phrase) { return message.find(phrase) != message.npos; });
}

bool is_bad_index(std::string_view message) {
  return message.find("out of bounds") != message.npos || message.find("index out of range") != message.npos;
}

class AliasingKernel final : public c10::OperatorKernel {
 public:
  AliasingKernel(const c10::FunctionSchema& schema, DispatchKey host_key)
      : rule_(rule_for(schema)),
        host_keys_(host_key),
        generator_(schema.argumentIndexWithName("generator")),
        mutates_(schema.is_mutable()) {}

  void operator()(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) const {
    shadow_new_operators();
    const c10::FunctionSchema& schema = op.schema();
    const auto arguments = top(*stack, schema.arguments().size());
    const c10::Device device = check_devices(schema, rule_, arguments);
    if (device.is_cuda()) check_dtypes(schema, rule_, arguments);

    const BelowAutograd below_autograd;
    if (!keeps_history() || !device.is_cuda()) return compute(op, stack, device);
    const bool guesses = reads_guess(op, arguments);
    const int64_t workspace_size = workspace_bytes(schema, arguments);
    compute(op, stack, device);
    keep_blas_workspace(schema, device);
    take_workspace(schema, device, workspace_size);
    if (guesses) mark_guessed(top(*stack, schema.returns().size()));
  }

 private:
  void compute(const OperatorHandle& op, Stack* stack, c10::Device device) const {
    if (skip_operator(op, *stack, device)) return;
    const c10::FunctionSchema& schema = op.schema();
    const auto arguments = top(*stack, schema.arguments().size());
    Aliases aliases;
    for (c10::IValue& argument : arguments) {
      if (argument.isDevice() && argument.toDevice().is_cuda()) argument = c10::Device(c10::kCPU);
      replace_tensors(argument, [&](const at::Tensor& tensor) { return aliases.to_host(tensor); });
    }
    if (generator_ && device.is_cuda()) {
      c10::IValue& given = arguments[*generator_];
      given = draw_host_generator(given.isGenerator() ? given.toGenerator() : default_generator(device.index()));
    }

    try {
      run_widened(op, rule_, host_keys_, *stack);
    } catch (const c10::Error& error) {
      if (blames_the_cpu(error.msg())) refuse(c10::str("this use of ", schema.name(), " (", error.msg(), ")"));
      if (plays_cards && device.is_cuda() && is_bad_index(error.msg())) poison_card(device.index());
      throw;
    }

    if (injected_fault != FaultKind::none) fault_in_operator(device, top(*stack, schema.returns().size()));
    if (mutates_) aliases.write_back();
    if (device.is_cpu()) return;
    for (c10::IValue& result : top(*stack, schema.returns().size())) {
      replace_tensors(result, [&](const at::Tensor& tensor) { return aliases.to_device(tensor, device); });
    }
  }

  Rule rule_;
  DispatchKeySet host_keys_;
  std::optional<int> generator_;
  bool mutates_;
};

class DirectKernel final : public c10::OperatorKernel {
 public:
  explicit DirectKernel(DispatchKey host_key) : host_keys_(host_key) {}

  void operator()(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* stack) const {
    // A kernel that grows a storage allocates on the current device.
    const auto arguments = top(*stack, op.schema().arguments().size());
    const bool on_gpu = !arguments.empty() && arguments[0].isTensor() && arguments[0].toTensor().is_cuda();
    const c10::DeviceGuard guard(on_gpu ? arguments[0].toTensor().device() : current_device());
    op.redispatchBoxed(host_keys_, stack);
  }

 private:
  DispatchKeySet host_keys_;
};

void fail_as_absent(const OperatorHandle& op, DispatchKeySet keys, Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "Could not run '", op.operator_name(), "' with arguments from the '",
                              keys.highestPriorityTypeId(), "' backend.");
}

void refuse_operator(const OperatorHandle& op, DispatchKeySet /*keys*/, Stack* /*stack*/) {
  refuse("the CUDA kernel of " + c10::toString(op.operator_name()));
}

class FallbackKernel final : public c10::OperatorKernel {
 public:
  explicit FallbackKernel(DispatchKey host_key) : host_key_(host_key) {}

  void operator()(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) const {
    if (op.hasKernelForDispatchKey(host_key_)) return AliasingKernel(op.schema(), host_key_)(op, keys, stack);
    // If the CPU lacks a sparse or nested kernel, assume that CUDA lacks it too. That does not follow for a dense one,
    // since a CPU-only build leaves CUDA's kernels out.
    if (host_key_ != DispatchKey::CPU) fail_as_absent(op, keys, stack);
    refuse_operator(op, keys, stack);
  }

 private:
  DispatchKey host_key_;
};

}  // namespace

KernelFunction aliasing_kernel(const c10::FunctionSchema& schema, DispatchKey host_key) {
  return KernelFunction::makeFromBoxedKernel(
      c10::BoxedKernel::makeFromFunctor(std::make_unique<AliasingKernel>(schema, host_key)));
}

KernelFunction direct_kernel(DispatchKey host_key) {
  return KernelFunction::makeFromBoxedKernel(
      c10::BoxedKernel::makeFromFunctor(std::make_unique<DirectKernel>(host_key)));
}

KernelFunction absent_kernel() { return KernelFunction::makeFromBoxedFunction<&fail_as_absent>(); }

KernelFunction refusing_kernel() { return KernelFunction::makeFromBoxedFunction<&refuse_operator>(); }

KernelFunction fallback_kernel(DispatchKey host_key) {
  return KernelFunction::makeFromBoxedKernel(
      c10::BoxedKernel::makeFromFunctor(std::make_unique<FallbackKernel>(host_key)));
}

}  // namespace dpcheck::virtual_gpu
