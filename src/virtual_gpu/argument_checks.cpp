#include "virtual_gpu/argument_checks.h"

#include <optional>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/devices.h"

namespace dpcheck::virtual_gpu {
namespace {

std::string short_name(const c10::FunctionSchema& schema) {
  return schema.name().substr(schema.name().find_last_of(':') + 1);
}

bool is_exempt(const at::Tensor& tensor, Place place) {
  switch (place) {
    case Place::same:
      return false;
    case Place::host_operand:
    case Place::host_scalar:
      return tensor.is_cpu() && tensor.dim() == 0;
    case Place::any_scalar:
      return tensor.dim() == 0;
    case Place::host:
      return tensor.is_cpu();
    case Place::anywhere:
      return true;
  }
  return false;
}

[[noreturn]] void report_clash(const c10::FunctionSchema& schema, const Rule& rule, size_t position,
                               c10::Device expected, c10::Device found) {
  const std::string& argument = schema.arguments()[position].name();
  TORCH_CHECK(argument != "indices" || rule.places[position] != Place::host,
              "indices should be either on cpu or on the same device as the indexed tensor (", expected, ")");
  if (rule.elementwise && expected.is_cpu()) std::swap(expected, found);
  TORCH_CHECK(!rule.elementwise, "Expected all tensors to be on the same device, but found at least two devices, ",
              expected, " and ", found, "!");
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but got ", argument, " is on ", found,
              ", different from other tensors on ", expected, " (when checking argument in method wrapper_CUDA_",
              short_name(schema), ")");
}

}  // namespace

c10::Device check_devices(const c10::FunctionSchema& schema, const Rule& rule, std::span<const c10::IValue> arguments) {
  std::optional<c10::Device> common;
  bool has_host_operand = false;
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Place place = rule.places[position];
    for_each_tensor(arguments[position], [&](const at::Tensor& tensor) {
      if (is_exempt(tensor, place) && (place != Place::host_operand || !std::exchange(has_host_operand, true))) return;
      if (!common) common = tensor.device();
      if (tensor.device() != *common) report_clash(schema, rule, position, *common, tensor.device());
    });
  }
  if (common) return *common;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice() && argument.toDevice().is_cuda()) return existing_device(argument.toDevice());
  }
  return current_device();
}

void check_dtypes(const c10::FunctionSchema& schema, const Rule& rule, std::span<const c10::IValue> arguments) {
  if (arguments.empty() || !arguments[0].isTensor() || !arguments[0].toTensor().defined()) return;
  const at::Tensor& first = arguments[0].toTensor();
  const at::ScalarType dtype = first.scalar_type();
  const bool no_kernel = (rule.no_integers && at::isIntegralType(dtype, /*includeBool=*/true)) ||
                         (rule.no_half && (dtype == at::kHalf || dtype == at::kBFloat16));
  // Kernels return before they look at the dtype when there is nothing to compute.
  TORCH_CHECK_NOT_IMPLEMENTED(!no_kernel || first.numel() == 0, '"', short_name(schema),
                              "_cuda\" not implemented for '", dtype, "'");
  if (!rule.uniform_dtype) return;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [dtype](const at::Tensor& tensor) {
      TORCH_CHECK(tensor.scalar_type() == dtype, "expected scalar type ", dtype, " but found ", tensor.scalar_type());
    });
  }
}

}  // namespace dpcheck::virtual_gpu
