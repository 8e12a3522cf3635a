#include "virtual_gpu/shape_rules.h"

#include <ATen/EmptyTensor.h>
#include <ATen/OpMathType.h>
#include <ATen/WrapDimUtilsMulti.h>

#include <string_view>
#include <unordered_map>

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::jit::Stack;
using Sizes = std::vector<int64_t>;

/// Each rule gets the arguments in the order of the operator's schema, and returns its results.
using ShapeRule = Stack (*)(const Stack&);

Tensor shaped(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  return at::detail::empty_meta(sizes, dtype, format);
}

Tensor resized(const c10::IValue& model, at::IntArrayRef sizes) {
  return shaped(sizes, model.toTensor().scalar_type());
}

Tensor same_as(const c10::IValue& model) {
  if (!model.isTensor() || !model.toTensor().defined()) return {};
  const Tensor& tensor = model.toTensor();
  return shaped(tensor.sizes(), tensor.scalar_type(), tensor.suggest_memory_format());
}

Tensor statistics(const c10::IValue& input, at::IntArrayRef sizes) {
  return shaped(sizes, at::toOpMathType(input.toTensor().scalar_type()));
}

Sizes sizes_of(const c10::IValue& tensor) { return tensor.toTensor().sizes().vec(); }

/// Leaves out the gradients that `mask` does not ask for.
Stack masked(Stack gradients, const c10::IValue& mask) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!mask.toListRef()[i].toBool()) gradients[i] = Tensor();
  }
  return gradients;
}

/// An option such as stride or padding, for one axis. A single number applies to every axis.
int64_t along(const c10::IValue& option, size_t axis) {
  const Sizes values = option.toIntVector();
  return values.at(values.size() == 1 ? 0 : axis);
}

template <size_t position>
Stack like_argument(const Stack& in) {
  return {same_as(in[position])};
}

Stack convolution(const Stack& in) {
  const Tensor& input = in[0].toTensor();
  const Tensor& weight = in[1].toTensor();
  const bool transposed = in[6].toBool();
  const int64_t groups = in[8].toInt();
  TORCH_CHECK(input.dim() == weight.dim() && input.dtype() == weight.dtype() &&
              input.size(1) == (transposed ? weight.size(0) : weight.size(1) * groups));
  Sizes sizes{input.size(0), transposed ? weight.size(1) * groups : weight.size(0)};
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    const int64_t length = input.size(axis + 2);
    const int64_t stride = along(in[3], axis);
    const int64_t lost = along(in[5], axis) * (weight.size(axis + 2) - 1) - 2 * along(in[4], axis);
    TORCH_CHECK(stride > 0 && (transposed || length > lost));
    sizes.push_back(transposed ? (length - 1) * stride + lost + along(in[7], axis) + 1
                               : (length - lost - 1) / stride + 1);
  }
  const bool plain = input.suggest_memory_format() == at::MemoryFormat::Contiguous;
  return {shaped(sizes, input.scalar_type(), (plain ? weight : input).suggest_memory_format())};
}

Stack convolution_backward(const Stack& in) {
  return masked({same_as(in[1]), same_as(in[2]), resized(in[2], {sizes_of(in[0]).at(1)})}, in[10]);
}

Stack batch_norm(const Stack& in) {
  const int64_t channels = sizes_of(in[0]).at(1);
  return {same_as(in[0]), statistics(in[0], {channels}), statistics(in[0], {channels})};
}

Stack layer_norm(const Stack& in) {
  Sizes rows = sizes_of(in[0]);
  const Sizes normalised = in[1].toIntVector();
  TORCH_CHECK(rows.size() >= normalised.size() && std::equal(normalised.rbegin(), normalised.rend(), rows.rbegin()));
  std::fill_n(rows.rbegin(), normalised.size(), 1);
  return {resized(in[0], sizes_of(in[0])), statistics(in[0], rows), statistics(in[0], rows)};
}

Stack layer_norm_backward(const Stack& in) {
  return masked({resized(in[1], sizes_of(in[1])), same_as(in[5]), same_as(in[6])}, in[7]);
}

Stack group_norm(const Stack& in) {
  const Sizes groups{in[3].toInt(), in[6].toInt()};
  return {same_as(in[0]), resized(in[0], groups), resized(in[0], groups)};
}

template <size_t weight>
Stack channel_norm_backward(const Stack& in) {
  return masked({same_as(in[1]), same_as(in[weight]), same_as(in[weight])}, in.back());
}

Stack index_select(const Stack& in) {
  Sizes sizes = sizes_of(in[0]);
  sizes.at(at::maybe_wrap_dim(in[1].toInt(), std::ssize(sizes))) = in[2].toTensor().numel();
  return {resized(in[0], sizes)};
}

Stack embedding_backward(const Stack& in) { return {resized(in[0], {in[2].toInt(), in[0].toTensor().size(-1)})}; }

Stack adaptive_pool(const Stack& in) {
  Sizes sizes = sizes_of(in[0]);
  const Sizes pooled = in[1].toIntVector();
  TORCH_CHECK(sizes.size() > pooled.size());
  std::copy(pooled.rbegin(), pooled.rend(), sizes.rbegin());
  return {shaped(sizes, in[0].toTensor().scalar_type(), in[0].toTensor().suggest_memory_format())};
}

Stack max_pool3d(const Stack& in) {
  Sizes sizes = sizes_of(in[0]);
  for (size_t axis = 0; axis < 3; ++axis) {
    int64_t& length = sizes.at(sizes.size() - 3 + axis);
    const int64_t stride = along(in[in[2].toListRef().empty() ? 1 : 2], axis);
    const int64_t padding = along(in[3], axis);
    const int64_t room = length + 2 * padding - along(in[4], axis) * (along(in[1], axis) - 1) - 1;
    TORCH_CHECK(stride > 0 && room >= 0);
    const int64_t strides = (room + (in[5].toBool() ? stride - 1 : 0)) / stride;
    length = strides * stride >= length + padding ? strides : strides + 1;  // no window starts in the padding
  }
  return {resized(in[0], sizes), shaped(sizes, at::kLong)};
}

Stack pad2d(const Stack& in) {
  Sizes sizes = sizes_of(in[0]);
  for (size_t side = 0; side < 4; ++side) sizes.at(sizes.size() - 1 - side / 2) += along(in[1], side);
  return {resized(in[0], sizes)};
}

template <size_t count>
Stack spread(const Stack& in) {
  const Sizes all = sizes_of(in[0]);
  const Sizes axes = in[1].isNone() ? Sizes() : in[1].toIntVector();
  const auto reduced = at::dim_list_to_bitset(axes, all.size());
  Sizes sizes;
  for (size_t axis = 0; axis < all.size(); ++axis) {
    const bool kept = !axes.empty() && !reduced[axis];
    if (kept || in[3].toBool()) sizes.push_back(kept ? all[axis] : 1);
  }
  TORCH_CHECK(in[0].toTensor().is_floating_point());
  return count == 1 ? Stack{resized(in[0], sizes)} : Stack{resized(in[0], sizes), resized(in[0], sizes)};
}

Stack dot(const Stack& in) {
  TORCH_CHECK(in[0].toTensor().dim() == 1 && sizes_of(in[0]) == sizes_of(in[1]));
  return {resized(in[0], {})};
}

/// In shapes-only mode, large probability tensors read as zeros, which the real kernel would reject.
Stack multinomial(const Stack& in) {
  Sizes sizes = sizes_of(in[0]);
  sizes.at(sizes.size() - 1) = in[1].toInt();
  return {shaped(sizes, at::kLong)};
}

/// A loss has its targets' shape, unless it is reduced.
Tensor loss(const Stack& in) { return resized(in[0], in[3].toInt() == 0 ? sizes_of(in[1]) : Sizes()); }

/// (batch, head, position, feature), laid out with the positions before the heads.
Tensor by_position(const c10::IValue& model) {
  const Sizes n = sizes_of(model);
  return at::detail::empty_strided_meta(n, {n.at(1) * n.at(2) * n.at(3), n[3], n[1] * n[3], 1},
                                        model.toTensor().scalar_type());
}

Stack attention(const Stack& in) {
  return {by_position(in[0]), statistics(in[0], in[0].toTensor().sizes().slice(0, 3))};
}

Stack attention_backward(const Stack& in) { return {by_position(in[1]), by_position(in[2]), by_position(in[3])}; }

const std::unordered_map<std::string_view, ShapeRule> shape_rules{
    {"aten::convolution", convolution},
    {"aten::_convolution", convolution},
    {"aten::convolution_backward", convolution_backward},
    {"aten::native_batch_norm", batch_norm},
    {"aten::native_batch_norm_backward", channel_norm_backward<2>},
    {"aten::native_layer_norm", layer_norm},
    {"aten::native_layer_norm_backward", layer_norm_backward},
    {"aten::native_group_norm", group_norm},
    {"aten::native_group_norm_backward", channel_norm_backward<4>},
    {"aten::index_select", index_select},
    {"aten::embedding_dense_backward", embedding_backward},
    {"aten::_adaptive_avg_pool2d", adaptive_pool},
    {"aten::_adaptive_avg_pool3d", adaptive_pool},
    {"aten::_adaptive_avg_pool2d_backward", like_argument<1>},
    {"aten::_adaptive_avg_pool3d_backward", like_argument<1>},
    {"aten::max_pool3d_with_indices", max_pool3d},
    {"aten::max_pool3d_with_indices_backward", like_argument<1>},
    {"aten::reflection_pad2d", pad2d},
    {"aten::reflection_pad2d_backward", like_argument<1>},
    {"aten::replication_pad2d_backward", like_argument<1>},
    {"aten::var", spread<1>},
    {"aten::std", spread<1>},
    {"aten::var_mean", spread<2>},
    {"aten::std_mean", spread<2>},
    {"aten::nll_loss2d_forward", [](const Stack& in) { return Stack{loss(in), resized(in[0], {})}; }},
    {"aten::nll_loss2d_backward", like_argument<1>},
    {"aten::binary_cross_entropy", [](const Stack& in) { return Stack{loss(in)}; }},
    {"aten::binary_cross_entropy_backward", like_argument<1>},
    {"aten::mse_loss_backward", like_argument<1>},
    {"aten::_ctc_loss_backward", like_argument<1>},
    {"aten::native_dropout_backward", like_argument<0>},
    {"aten::glu_backward", like_argument<1>},
    {"aten::hardtanh", like_argument<0>},
    {"aten::hardtanh_backward", like_argument<1>},
    {"aten::hardswish", like_argument<0>},
    {"aten::hardswish_backward", like_argument<1>},
    {"aten::mish_backward", like_argument<1>},
    {"aten::_prelu_kernel", like_argument<0>},
    {"aten::_prelu_kernel_backward", [](const Stack& in) { return Stack{same_as(in[1]), same_as(in[1])}; }},
    {"aten::log_sigmoid_forward", [](const Stack& in) { return Stack{same_as(in[0]), same_as(in[0])}; }},
    {"aten::log_sigmoid_backward", like_argument<1>},
    {"aten::_weight_norm_interface",
     [](const Stack& in) { return Stack{same_as(in[0]), statistics(in[1], sizes_of(in[1]))}; }},
    {"aten::_weight_norm_interface_backward", [](const Stack& in) { return Stack{same_as(in[1]), same_as(in[2])}; }},
    {"aten::unfold_backward", [](const Stack& in) { return Stack{resized(in[0], in[1].toIntVector())}; }},
    {"aten::dot", dot},
    {"aten::multinomial", multinomial},
    {"aten::flip", like_argument<0>},
    {"aten::roll", like_argument<0>},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", attention},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward},
};

}  // namespace

bool apply_shape_rule(const c10::FunctionSchema& schema, Stack& stack) {
  const auto found = shape_rules.find(schema.name());
  if (found == shape_rules.end() || schema.is_mutable()) return false;  // the out= forms have other results
  stack = found->second(stack);
  return true;
}

}  // namespace dpcheck::virtual_gpu
