// Runs a CPU kernel in a wider dtype than it was asked for, where CUDA has a kernel for that dtype and the CPU's is
// missing or slow.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "virtual_gpu/rules.h"

namespace dpcheck::virtual_gpu {

/// As op.redispatchBoxed(host_keys, &stack), in the wider dtype if the rule has one for these arguments.
void run_widened(const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet host_keys,
                 torch::jit::Stack& stack);

}  // namespace dpcheck::virtual_gpu
