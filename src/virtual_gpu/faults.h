// Faults of the machine, made on purpose to test the checks that look for them. DPCHECK_VIRTUAL_FAULT chooses one,
// and nothing outside this folder knows of it. See docs/doctor.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <span>

namespace dpcheck::virtual_gpu {

enum class FaultKind : uint8_t { none, flip, link, staging, stall, lose, opaque };

inline FaultKind injected_fault = FaultKind::none;

/// Reads DPCHECK_VIRTUAL_FAULT. Throws std::invalid_argument if its value is malformed.
void install_fault();

/// The tensors given to these are aliases on the host.
void fault_in_operator(c10::Device device, std::span<const c10::IValue> results);
void fault_in_copy(c10::Device from, c10::Device to, const at::Tensor& copied);
void fault_in_collective(c10::Device device, const c10::IValue& results);

/// Two flags, one for each end of the faulty link: whether `device` is that end.
std::array<int64_t, 2> faulty_link_ends(c10::Device device);

}  // namespace dpcheck::virtual_gpu
