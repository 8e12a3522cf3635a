// scaled_dot_product_attention picks a backend by asking the hardware. Here it is told "memory-efficient" where the
// CPU's fused kernel can stand in for that one, and "math" elsewhere, which draws dropout from the device's generator.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include "virtual_gpu/history.h"
#include "virtual_gpu/memory.h"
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
  // A card's kernels take more than the CPU's: a mask that learns, and in 16 bits fewer heads for the keys.
  const bool is_hollow_call = is_hollow(query);
  if (present(mask) && ((mask->requires_grad() && !is_hollow_call) || mask->dim() < 2 || mask->dim() > 4)) return false;
  if (present(mask) && is_hollow_call && mask->stride(-1) != 1) return false;  // as a bias by position often is
  // CUDA has no fused kernel for float64, so it can differentiate that twice.
  const at::ScalarType dtype = query.scalar_type();
  return (dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16) && key.sizes() == value.sizes() &&
         query.size(0) == key.size(0) && query.size(3) == key.size(3) &&
         (query.size(1) == key.size(1) || (is_hollow_call && dtype != at::kFloat));
}

int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                       double dropout, bool causal, std::optional<double> /*scale*/, bool /*grouped*/) {
  const at::Context& context = at::globalContext();
  const bool allowed =
      context.userEnabledMemEfficientSDP() || context.userEnabledFlashSDP() || context.userEnabledCuDNNSDP();
  // A real GPU's fused kernel also does dropout. The CPU's does not, so only shapes-only mode can imitate that.
  const bool fused = allowed && (dropout == 0 || shapes_only() || keeps_history()) && !(causal && present(mask)) &&
                     fits_fused_kernel(query, key, value, mask);
  return static_cast<int64_t>(fused ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

// In 16 bits an H100 takes cuDNN's kernel, which keeps the order of its operand's axes.
Tensor empty_result(const Tensor& like) {
  if (like.scalar_type() != at::kFloat) return at::empty_like(like);
  return at::empty(like.transpose(1, 2).sizes(), like.options()).transpose(1, 2);
}

Optional widened_mask(const Optional& mask) { return present(mask) ? Optional(widened(*mask)) : std::nullopt; }

std::tuple<Tensor, Tensor, Tensor, Tensor> attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                                  const Optional& mask, bool /*for_backward*/, double dropout,
                                                  bool causal, std::optional<double> scale) {
  if (dropout != 0 && !shapes_only() && !keeps_history())
    refuse("a direct call of the memory-efficient attention kernel with dropout");
  if (is_hollow(query)) {
    return {empty_result(query), at::empty(query.sizes().slice(0, 3), query.options().dtype(at::kFloat)),
            at::zeros({}, at::kLong), at::zeros({}, at::kLong)};
  }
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
  if (is_hollow(query)) {
    const Tensor d_mask = wanted[3] ? at::empty(mask.sizes(), mask.options()) : Tensor();
    std::tuple results{empty_result(query), empty_result(key), empty_result(value), d_mask};
    // The query's gradient is summed in float32, and those of shared keys and values for each head by itself.
    const size_t unshared = query.size(1) == key.size(1) ? 0 : 2 * key.nbytes() * query.size(1) / key.size(1);
    const Charge workspace(query.device().index(), 4 * query.numel() + log_sum.nbytes() + unshared, Use::workspace);
    return results;
  }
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
