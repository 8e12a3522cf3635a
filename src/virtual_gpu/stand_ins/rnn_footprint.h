// Makes a recurrent layer take and release device memory when PyTorch's calls of cuDNN do.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "virtual_gpu/stand_ins/cudnn_memory.h"

namespace dpcheck::virtual_gpu {

struct RnnCall {
  RnnSizes sizes;
  std::vector<at::Tensor> operands;  ///< on the device: the input, the state, then the weights
  bool batch_first;
  bool cudnn;            ///< without it there is no workspace
  bool gathers_weights;  ///< they are not in one buffer, so each call copies them into one
};

/// The output and the final state on the device, with the values of `host_results`, which gradients flow back to.
std::vector<at::Tensor> results_on_device(const RnnCall& call, at::TensorList host_results);

/// The same without values, for the shapes-only mode. Gradients flow to the operands.
std::vector<at::Tensor> hollow_results(const RnnCall& call);

}  // namespace dpcheck::virtual_gpu
