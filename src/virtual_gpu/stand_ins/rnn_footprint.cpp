// The order of allocations is that of _cudnn_rnn and _cudnn_rnn_backward, as a real allocator's history shows it.
#include "virtual_gpu/stand_ins/rnn_footprint.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "virtual_gpu/memory.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using Tensors = std::vector<Tensor>;

size_t bytes_of(at::TensorList tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.nbytes();
  return bytes;
}

/// cuDNN reads time-major contiguous sequences, so any others are copied.
size_t reordered_bytes(const Tensor& sequences, bool batch_first) {
  return (batch_first ? sequences.transpose(0, 1) : sequences).is_contiguous() ? 0 : sequences.nbytes();
}

Tensor time_major(const Tensor& input, int64_t width, bool batch_first) {
  std::vector<int64_t> sizes = input.sizes().vec();
  sizes.back() = width;
  return batch_first ? at::empty_strided(sizes, {width, sizes[0] * width, 1}, input.options())
                     : at::empty(sizes, input.options());
}

/// Memory that autograd can save, and so release, but that nothing reads.
Tensor ballast(const Tensor& like, size_t bytes, Use use) {
  c10::Storage storage(c10::Storage::use_byte_size_t{}, bytes, allocate_untouched(like.device(), bytes, use));
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                           c10::DispatchKeySet(c10::DispatchKey::CUDA), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes / like.itemsize())});
  return tensor;
}

struct CudnnRnn : torch::autograd::Function<CudnnRnn> {
  /// `sources` get the gradients: the host's results or, if `hollow`, the operands.
  static Tensors forward(AutogradContext* context, at::TensorList sources, const RnnCall& call, bool hollow) {
    const Tensor& input = call.operands[0];
    const c10::DeviceIndex device = input.device().index();
    const size_t states = call.sizes.cell == Cell::lstm ? 2 : 1;
    RnnMemory memory = cudnn_rnn_memory(call.sizes);
    if (!call.cudnn) memory.forward_workspace = memory.backward_workspace = 0;

    const Charge reordered_input(device, reordered_bytes(input, call.batch_first));
    Tensors results{time_major(input, call.operands[1].size(-1) * call.sizes.directions, call.batch_first)};
    for (size_t i = 1; i <= states; ++i) results.push_back(at::empty(call.operands[i].sizes(), input.options()));
    const size_t weight_bytes = bytes_of(at::TensorList(call.operands).slice(1 + states));
    const Tensor gathered = ballast(input, call.gathers_weights ? weight_bytes : 0, Use::tensor);
    const Charge workspace(device, memory.forward_workspace, Use::workspace);
    const Tensor reserve = ballast(input, memory.reserve, Use::reserve);
    for (size_t i = 0; !hollow && i < results.size(); ++i) results[i].copy_(sources[i]);

    // Saved only to keep their memory allocated. With cuDNN on, restrict_backward() checks for in-place changes.
    Tensors saved = call.operands;
    saved.insert(saved.end(), {results[0], gathered, reserve});
    for (Tensor& tensor : saved) tensor = tensor.tensor_data().variable_data();
    context->save_for_backward(saved);
    context->saved_data["operands"] = std::ssize(call.operands);
    context->saved_data["workspace"] = memory.backward_workspace;
    context->saved_data["batch_first"] = call.batch_first;
    if (!hollow) context->saved_data["host_dtype"] = sources[0].scalar_type();
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto operands = at::TensorList(saved).slice(0, context->saved_data.at("operands").toInt());
    const bool batch_first = context->saved_data.at("batch_first").toBool();
    charge_backward(operands, gradients, batch_first, context->saved_data.at("workspace").toInt());

    Tensors passed;
    if (const auto dtype = context->saved_data.find("host_dtype"); dtype != context->saved_data.end()) {
      for (const Tensor& gradient : gradients) passed.push_back(gradient.cpu().to(dtype->second.toScalarType()));
    } else {
      passed.push_back(time_major(operands[0], operands[0].size(-1), batch_first));
      for (const Tensor& operand : operands.slice(1)) passed.push_back(at::empty(operand.sizes(), operand.options()));
    }
    passed.resize(passed.size() + 2);  // forward's other arguments
    return passed;
  }

  /// First come the gradients of the input and the state, then those of the weights.
  static void charge_backward(at::TensorList operands, const Tensors& gradients, bool batch_first, int64_t bytes) {
    const c10::DeviceIndex device = operands[0].device().index();
    const Charge reordered_input(device, reordered_bytes(operands[0], batch_first));
    const Charge data_gradients(device, bytes_of(operands.slice(0, gradients.size())));
    const size_t weight_bytes = bytes_of(operands.slice(gradients.size()));
    const Charge larger_half(device, std::max(reordered_bytes(gradients[0], batch_first), weight_bytes));
    const Charge workspace(device, bytes, Use::workspace);
  }
};

}  // namespace

Tensors results_on_device(const RnnCall& call, at::TensorList host_results) {
  return CudnnRnn::apply(host_results, call, /*hollow=*/false);
}

Tensors hollow_results(const RnnCall& call) {
  return CudnnRnn::apply(at::TensorList(call.operands), call, /*hollow=*/true);
}

}  // namespace dpcheck::virtual_gpu
