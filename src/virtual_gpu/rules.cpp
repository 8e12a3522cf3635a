// Note [Where the rules come from]
// PyTorch generates a check for each CUDA kernel that all its tensors lie on one device. That is the default here. The
// exceptions are the kernels marked `device_check: NoCheck` in native_functions.yaml: nearly all are elementwise and
// leave the check to TensorIterator, and the rest check by hand. The dtype rules follow each kernel's AT_DISPATCH.
#include "virtual_gpu/rules.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace dpcheck::virtual_gpu {
namespace {

// Names separated by spaces. Each stands for every overload and the in-place form; a final * matches any ending.
using Names = std::string_view;

// Binary kernels that take either operand by value.
constexpr Names binary =
    "add sub rsub mul div floor_divide remainder fmod pow ldexp atan2 hypot copysign xlogy heaviside maximum minimum "
    "fmax fmin eq ne lt le gt ge logical_* bitwise_* __lshift __rshift __ilshift __irshift special_xlog1py "
    "special_zeta special_chebyshev_* special_shifted_chebyshev_* special_hermite_* special_laguerre_* "
    "special_legendre_*";

// The other kernels that leave the check to TensorIterator.
constexpr Names other_elementwise = "where lerp addcmul addcdiv mse_loss smooth_l1_loss binary_cross_entropy";

struct Exception {
  Names operators;
  Names arguments;
  Place place;
};

constexpr auto exceptions = std::to_array<Exception>({
    {"lerp", "weight", Place::host_operand},
    {"addcmul", "tensor2", Place::host_operand},
    {"where", "condition self other", Place::host_scalar},
    {"fill masked_fill index_fill", "value", Place::any_scalar},
    {"index", "indices", Place::host},
    {"_index_put_impl", "indices", Place::anywhere},
    {"_index_put_impl", "values", Place::any_scalar},
    {"bernoulli", "p", Place::anywhere},
    {"_ctc_loss*", "input_lengths target_lengths", Place::anywhere},
    {"_fused_adam _fused_adamw _fused_sgd _fused_adagrad", "lr", Place::host},
    {"_nested_from_padded", "cpu_nested_shape_example", Place::host},
});

// cuBLAS and cuDNN: floating point only, with 16-bit products summed in float32.
constexpr Names products =
    "mm bmm addmm addbmm baddbmm _addmm_activation addmv dot vdot convolution _convolution convolution_backward";

constexpr Names other_without_integers =
    "avg_pool* max_pool2d_with_indices* max_pool3d_with_indices* adaptive_max_pool* _adaptive_avg_pool* "
    "upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa native_dropout_backward";

constexpr Names without_half = "igamma igammac angle histc";

// CUDA has 16-bit kernels for these and the CPU has none.
constexpr Names half_on_cuda_only =
    "_fft_* trace avg_pool3d* _upsample_bilinear2d_aa* _upsample_bicubic2d_aa* multi_margin_loss* "
    "multilabel_margin_loss* rrelu_with_noise grid_sampler_*";

constexpr Names integers_on_cuda_only = "histc max_unpool*";

constexpr Names uniform_dtype = "native_layer_norm native_group_norm";

constexpr Names cpu_only =
    "histogram _histogramdd_* _add_relu _spdiags to_mkldnn mkldnn_* slow_conv3d_forward _sparse_mm_reduce_impl* "
    "_weight_int4pack_mm_for_cpu _dyn_quant_*";

constexpr Names metadata_only =
    "resize is_set_to _nnz sparse_dim dense_dim _dimI _dimV is_coalesced _coalesced copy copy_sparse_to_sparse "
    "_to_copy is_pinned is_same_size _nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets "
    "empty_like";

constexpr Names device_switching = "convolution _convolution convolution_backward ldexp";

/// "add" for aten::add_.Tensor; empty outside aten.
std::string_view family_of(const c10::FunctionSchema& schema) {
  constexpr std::string_view prefix = "aten::";
  std::string_view name = schema.name();
  if (!name.starts_with(prefix)) return {};
  name.remove_prefix(prefix.size());
  return name.substr(0, name.find_last_not_of('_') + 1);
}

bool among(std::string_view name, Names patterns) {
  for (size_t start = 0; start < patterns.size();) {
    const std::string_view pattern = patterns.substr(start, patterns.find(' ', start) - start);
    if (pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern) return true;
    start += pattern.size() + 1;
  }
  return false;
}

Place place_of(std::string_view family, const c10::Argument& argument, Place usual) {
  if (is_written(argument)) return Place::same;
  for (const Exception& exception : exceptions) {
    if (among(family, exception.operators) && among(argument.name(), exception.arguments)) return exception.place;
  }
  return usual;
}

}  // namespace

Rule rule_for(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  Rule rule{.elementwise = among(family, binary) || among(family, other_elementwise),
            .no_integers = among(family, products) || among(family, other_without_integers),
            .no_half = among(family, without_half),
            .uniform_dtype = among(family, uniform_dtype),
            .widen_half = among(family, products) || among(family, half_on_cuda_only),
            .widen_integers = among(family, integers_on_cuda_only)};
  const Place usual = among(family, binary) ? Place::host_operand : Place::same;
  for (const c10::Argument& argument : schema.arguments()) rule.places.push_back(place_of(family, argument, usual));
  return rule;
}

bool absent_on_cuda(const c10::FunctionSchema& schema) { return among(family_of(schema), cpu_only); }

bool needs_no_aliases(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  if (family == "set") return schema.arguments().size() > 1;  // set_() alone makes a new storage, on the CPU
  const bool is_view = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  return (is_view && !family.empty()) || among(family, metadata_only);
}

bool bypasses_dispatcher(const c10::FunctionSchema& schema) { return among(family_of(schema), device_switching); }

}  // namespace dpcheck::virtual_gpu
