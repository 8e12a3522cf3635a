// scaled_dot_product_attention picks a backend by asking the hardware. Here it is told "memory-efficient" where the
// CPU's fused kernel can stand in for that one, and "math" elsewhere, which draws dropout from the device's generator.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/zeros.h>

#include "virtual_gpu/refusal.h"
#include "virtual_gpu/shapes_only.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

bool fits_fused_kernel(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask) {
  for (const Tensor* operand : {&query, &key, &value}) {
    // Tensors under tracing have symbolic sizes, and are left to the math backend.
    if (operand->is_nested() || operand->unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return false;
    if (operand->dim() != 4 || operand->numel() == 0 || operand->stride(3) != 1) return false;
  }
  if (present(mask) && (mask->requires_grad() || mask->dim() < 2 || mask->dim() > 4)) return false;
  // CUDA has no fused kernel for float64, so it can differentiate that twice.
  const at::ScalarType dtype = query.scalar_type();
  return (dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16) && key.sizes() == value.sizes() &&
         query.size(0) == key.size(0) && query.size(1) == key.size(1) && query.size(3) == key.size(3);
}

int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                       double dropout, bool causal, std::optional<double> /*scale*/, bool /*grouped*/) {
  const at::Context& context = at::globalContext();
  const bool allowed =
      context.userEnabledMemEfficientSDP() || context.userEnabledFlashSDP() || context.userEnabledCuDNNSDP();
  // A real GPU's fused kernel also does dropout. The CPU's does not, so only shapes-only mode can imitate that.
  const bool fused = allowed && (dropout == 0 || shapes_only()) && !(causal && present(mask)) &&
                     fits_fused_kernel(query, key, value, mask);
  return static_cast<int64_t>(fused ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

Optional widened_mask(const Optional& mask) { return present(mask) ? Optional(widened(*mask)) : std::nullopt; }

std::tuple<Tensor, Tensor, Tensor, Tensor> attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                                  const Optional& mask, bool /*for_backward*/, double dropout,
                                                  bool causal, std::optional<double> scale) {
  if (dropout != 0 && !shapes_only()) refuse("a direct call of the memory-efficient attention kernel with dropout");
  const auto [output, log_sum] = at::_scaled_dot_product_flash_attention_for_cpu(
      widened(query), widened(key), widened(value), 0, causal, widened_mask(mask), scale);
  // Laid out as (batch, position, head, feature) like CUDA's, which decides whether a later view() works.
  const Tensor laid_out = output.transpose(1, 2).to(query.scalar_type()).contiguous().transpose(1, 2);
  return {laid_out, log_sum, at::zeros({}, at::kLong), at::zeros({}, at::kLong)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attend_backward(const Tensor& gradient, const Tensor& query,
                                                           const Tensor& key, const Tensor& value, const Tensor& mask,
                                                           const Tensor& output, const Tensor& log_sum,
                                                           const Tensor& /*seed*/, const Tensor& /*offset*/,
                                                           double /*dropout*/, std::array<bool, 4> wanted, bool causal,
                                                           std::optional<double> scale) {
  if (!gradient.defined()) return {};
  if (wanted[3]) refuse("the mask's gradient from a direct call of the memory-efficient attention kernel");
  const auto [d_query, d_key, d_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      widened(gradient), widened(query), widened(key), widened(value), widened(output), log_sum, 0, causal,
      widened_mask(mask), scale);
  const at::ScalarType dtype = query.scalar_type();
  return {d_query.to(dtype), d_key.to(dtype), d_value.to(dtype), Tensor()};
}

}  // namespace

void install_attention(torch::Library& cuda) {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(&choose_backend);
  cuda.impl("_fused_sdp_choice", &choose_backend);
  cuda.impl("_scaled_dot_product_efficient_attention", &attend);
  cuda.impl("_scaled_dot_product_efficient_attention_backward", &attend_backward);
}

}  // namespace dpcheck::virtual_gpu
