#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include <algorithm>

#include "engine/devices/devices.h"
#include "engine/tensors/gpu_kernel.h"
#include "engine/tensors/sums.h"

namespace dpcheck {
namespace {

std::optional<KernelInput::Operand> kernel_operand(const at::TensorIterator& pairs, int index) {
  constexpr std::array kInKernelOrder{at::kDouble, at::kFloat, at::kHalf, at::kBFloat16};
  const auto dtype = std::ranges::find(kInKernelOrder, pairs.dtype(index));
  const void* start = pairs.data_ptr(index);
  if (dtype == kInKernelOrder.end() || reinterpret_cast<uintptr_t>(start) % pairs.element_size(index) != 0) {
    return std::nullopt;
  }
  KernelInput::Operand operand{static_cast<const char*>(start),
                               static_cast<KernelDtype>(dtype - kInKernelOrder.begin())};
  std::ranges::copy(pairs.strides(index), operand.byte_strides);
  return operand;
}

}  // namespace

std::optional<ErrorSums> sums_on_gpu(const at::Tensor& reference, const at::Tensor& candidate) {
  const auto kernel =
      reinterpret_cast<decltype(&dpcheck_kernel_error_sums)>(dlsym(RTLD_DEFAULT, "dpcheck_kernel_error_sums"));
  const auto current_stream = reinterpret_cast<void* (*)(int)>(dlsym(RTLD_DEFAULT, "dpcheck_cuda_current_stream"));
  if (kernel == nullptr || current_stream == nullptr) return std::nullopt;
  // The tensors of virtual GPUs lie in host memory.
  if (has_virtual_gpus()) return std::nullopt;

  const at::TensorIterator pairs = pairs_of_entries(reference, candidate);
  if (pairs.ndim() > KernelInput::kMostDimensions) return std::nullopt;
  const auto wanted = kernel_operand(pairs, 0);
  const auto got = kernel_operand(pairs, 1);
  if (!wanted || !got) return std::nullopt;
  KernelInput input{.reference = *wanted, .candidate = *got, .dimensions = pairs.ndim(), .count = pairs.numel()};
  std::ranges::copy(pairs.shape(), input.sizes);

  const c10::DeviceGuard guard(reference.device());
  const c10::DeviceIndex device = reference.device().index();
  ErrorSums sums;
  if (!kernel(input, device, current_stream(device), sums)) return std::nullopt;
  return sums;
}

}  // namespace dpcheck
