#include "virtual_gpu/workspace.h"

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ceil_div.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "virtual_gpu/memory.h"

namespace dpcheck::virtual_gpu {
namespace {

using Arguments = std::span<const c10::IValue>;

int64_t bytes_in(const c10::IValue& tensor) { return static_cast<int64_t>(tensor.toTensor().nbytes()); }

/// A sum over leading axes, such as a bias's gradient, stages the partial sums of its blocks: see Reduce.cuh.
int64_t staged_sums(Arguments in) {
  constexpr int64_t columns_of_block = 128, rows_of_block = 4, blocks_of_card = 2112, least_values = 16,
                    most_values = 256;
  const at::Tensor& input = in[0].toTensor();
  if (in[1].isNone() || in[1].toListRef().empty() || input.dim() < 2 || input.numel() == 0) return 0;
  const auto reduced = at::dim_list_to_bitset(in[1].toIntVector(), input.dim());
  if (reduced[input.dim() - 1] || input.stride(-1) != 1) return 0;
  int64_t rows = 1;
  for (int64_t axis = 0; axis < input.dim(); ++axis) rows *= reduced[axis] ? input.size(axis) : 1;
  const int64_t columns = input.numel() / rows;
  const int64_t values = at::ceil_div(rows, rows_of_block);
  const int64_t blocks = at::ceil_div(columns, columns_of_block);
  if (values < most_values || blocks > blocks_of_card) return 0;
  const int64_t parts = std::max(std::min(at::ceil_div(blocks_of_card, blocks), at::ceil_div(values, least_values)),
                                 at::ceil_div(values, most_values));
  return parts > 1 ? columns * parts * columns_of_block * static_cast<int64_t>(sizeof(float)) : 0;
}

/// cuDNN's fast kernels work channels last, so it keeps reordered copies of the input, the output and the weight.
int64_t reordered_operands(const at::Tensor& input, const at::Tensor& weight, Arguments options) {
  const auto stride = options[0].toIntVector();
  const bool is_transposed = options[3].toBool();
  const int64_t taps = weight.numel() / std::max<int64_t>(weight.size(0) * weight.size(1), 1);
  const bool is_product = taps == 1 && std::ranges::max(stride) == 1;
  const bool is_depthwise = weight.size(1) == 1 && options[5].toInt() > 1;
  const auto is_plain = [](const at::Tensor& one) {
    return one.suggest_memory_format() == at::MemoryFormat::Contiguous;
  };
  if (is_product || is_depthwise || !is_plain(input) || !is_plain(weight) || input.dim() != weight.dim()) return 0;
  int64_t output = input.numel() / std::max<int64_t>(input.size(1), 1) * weight.size(is_transposed ? 1 : 0);
  for (const int64_t step : stride) output = is_transposed ? output * step : output / std::max<int64_t>(step, 1);
  return (input.numel() + output + weight.numel()) * input.element_size();
}

}  // namespace

int64_t workspace_bytes(const c10::FunctionSchema& schema, Arguments in) {
  const std::string& name = schema.name();
  if (name == "aten::sum" && schema.overload_name() == "dim_IntList") return staged_sums(in);
  if (name == "aten::convolution" || name == "aten::_convolution")
    return reordered_operands(in[0].toTensor(), in[1].toTensor(), in.subspan(3));
  if (name == "aten::convolution_backward")
    return reordered_operands(in[1].toTensor(), in[2].toTensor(), in.subspan(4));
  // It adds up the gradients of each index in float32.
  if (name == "aten::embedding_dense_backward")
    return std::min(in[0].toTensor().numel(), in[2].toInt() * in[0].toTensor().size(-1)) * 4;
  if (name.starts_with("aten::upsample_") && !in[0].toTensor().is_non_overlapping_and_dense()) return bytes_in(in[0]);
  return 0;
}

// A convolution's weight gradient needs a little more than its input's, which a cached block then cannot give.
void take_workspace(const c10::FunctionSchema& schema, c10::Device device, int64_t bytes) {
  constexpr int64_t partial_sums = 4 << 20;
  static_cast<void>(Charge(device.index(), bytes, Use::workspace));
  if (bytes > 0 && schema.name() == "aten::convolution_backward")
    static_cast<void>(Charge(device.index(), bytes + partial_sums, Use::workspace));
}

void keep_blas_workspace(const c10::FunctionSchema& schema, c10::Device device) {
  constexpr size_t bytes = 32 << 20;
  static const std::set<std::string> products{"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"};
  if (!products.contains(schema.name())) return;
  static std::mutex mutex;
  static auto* const owners = new std::set<std::tuple<c10::DeviceIndex, c10::StreamId, bool>>;
  // Threads hand their handles on when they end, so only autograd's has one of its own.
  const bool in_backward = torch::autograd::get_current_graph_task_id() >= 0;
  const c10::StreamId stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device).id();
  if (const std::lock_guard lock(mutex); !owners->emplace(device.index(), stream, in_backward).second) return;
  static_cast<void>(allocate_untouched(device, bytes, Use::workspace).release_context());  // for good
}

}  // namespace dpcheck::virtual_gpu
