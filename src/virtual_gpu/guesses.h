// A prediction reads what it has not computed as zeros. The history says where that may have decided a shape.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

namespace dpcheck::virtual_gpu {

/// Before an operator: whether it reads a guess.
bool reads_guess(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments);
void mark_guessed(std::span<const c10::IValue> results);

void follow_copy(const at::Tensor& to, const at::Tensor& from);

}  // namespace dpcheck::virtual_gpu
