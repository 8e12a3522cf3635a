#include "virtual_gpu/stand_ins/cudnn_rules.h"

#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>

#include <vector>

#include "virtual_gpu/versions.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;

struct Saved {
  c10::VariableVersion counter;
  uint32_t version;
};

void check_dtypes(const Tensor& input, at::TensorList tensors, const char* role) {
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.scalar_type() == input.scalar_type(), "Input and ", role,
                " tensors are not the same dtype, found input tensor with ", input.scalar_type(), " and ", role,
                " tensor with ", tensor.scalar_type());
  }
}

Tensor poison(const Tensor& gradient) {
  if (!gradient.defined() || !gradient.requires_grad()) return gradient;
  Tensor poisoned = gradient.clone();
  poisoned.register_hook([](const Tensor& /*gradient*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false,
                                "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not "
                                "supported for CuDNN RNNs due to limitations in the CuDNN API.");
  });
  return poisoned;
}

}  // namespace

bool uses_cudnn(const Tensor& input) {
  return at::globalContext().userEnabledCuDNN() && input.is_floating_point() && input.sym_numel() != 0;
}

at::ScalarType cudnn_autocast_dtype() {
  return kCudnnAutocastIsHalf ? at::kHalf : at::autocast::get_autocast_dtype(c10::kCUDA);
}

void check_cudnn_arguments(const Tensor& input, at::TensorList state, at::TensorList weights) {
  check_dtypes(input, state, "hidden");
  check_dtypes(input, weights, "parameter");
  TORCH_CHECK(state[0].is_contiguous(), "rnn: hx is not contiguous");
  TORCH_CHECK(state.back().is_contiguous(), "rnn: cx is not contiguous");
}

void restrict_backward(at::TensorList results, bool train, at::TensorList saved) {
  std::vector<Saved> versions;
  // Autograd itself checks no versions while hooks, such as activation checkpointing's, do the saving.
  if (!at::SavedTensorDefaultHooks::get_hooks()) {
    for (const Tensor& tensor : saved) {
      const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
      if (!tensor.is_inference()) versions.push_back({counter, counter.current_version()});
    }
  }
  for (const Tensor& result : results) {
    if (!result.requires_grad()) continue;
    result.register_hook([train, versions](const Tensor& /*gradient*/) {
      for (const auto& [counter, version] : versions) {
        TORCH_CHECK(counter.current_version() == version,
                    "one of the variables needed for gradient computation has been modified by an inplace operation: a "
                    "tensor saved by CudnnRnnBackward0 is at version ",
                    counter.current_version(), "; expected version ", version, " instead.");
      }
      TORCH_CHECK(train, "cudnn RNN backward can only be called in training mode");
    });
  }
}

void forbid_double_backward(at::TensorList operands) {
  for (const Tensor& operand : operands) {
    if (operand.requires_grad()) operand.register_hook(&poison);
  }
}

}  // namespace dpcheck::virtual_gpu
