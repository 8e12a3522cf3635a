// What cuDNN's recurrent layers refuse and the CPU's allow.
#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck::virtual_gpu {

/// Whether a real GPU would hand a recurrent layer with this input to cuDNN.
bool uses_cudnn(const at::Tensor& input);

/// The dtype that cuDNN's layers compute in under autocast.
at::ScalarType cudnn_autocast_dtype();

void check_cudnn_arguments(const at::Tensor& input, at::TensorList state, at::TensorList weights);

/// Makes the backward pass through `results` fail where cuDNN's does: after a forward pass in eval mode, or once one of
/// the tensors that it saves has been changed in place.
void restrict_backward(at::TensorList results, bool train, at::TensorList saved);

/// Makes the gradients that arrive at `operands` impossible to differentiate.
void forbid_double_backward(at::TensorList operands);

}  // namespace dpcheck::virtual_gpu
