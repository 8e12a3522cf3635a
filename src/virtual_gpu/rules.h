// Where CUDA's kernels differ from the CPU's in what they accept, by kind of operator.
#pragma once

#include <ATen/core/function_schema.h>

#include <cstdint>
#include <vector>

namespace dpcheck::virtual_gpu {

/// Where the tensors of one argument may lie.
enum class Place : uint8_t {
  same,          ///< on the operator's device
  host_operand,  ///< or a 0-dim CPU tensor, which becomes a kernel parameter; only one operand can
  host_scalar,   ///< or a 0-dim CPU tensor, which is copied over
  any_scalar,    ///< or a 0-dim tensor anywhere, which is read with item()
  host,          ///< or on the CPU
  anywhere,
};

struct Rule {
  std::vector<Place> places;    ///< one for each argument
  bool elementwise = false;     ///< TensorIterator checks the devices, and words its error differently
  bool no_integers = false;     ///< CUDA has no integer kernel, though the CPU may
  bool no_half = false;         ///< the same for 16-bit floats
  bool uniform_dtype = false;   ///< the CPU takes float32 parameters with a 16-bit input, and CUDA does not
  bool widen_half = false;      ///< compute 16-bit floats in float32: the CPU's own kernel is missing or slow
  bool widen_integers = false;  ///< compute integers in float64: the CPU has no kernel for them
};

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

Rule rule_for(const c10::FunctionSchema& schema);

/// The CPU has this operator and CUDA has not.
bool absent_on_cuda(const c10::FunctionSchema& schema);

/// The CPU kernel never reads elements, so it can run on virtual tensors themselves. For a view it must, or the result
/// would be a view of an alias.
bool needs_no_aliases(const c10::FunctionSchema& schema);

/// A composite operator that picks a device kernel by itself, bypassing the dispatcher.
bool bypasses_dispatcher(const c10::FunctionSchema& schema);

}  // namespace dpcheck::virtual_gpu
