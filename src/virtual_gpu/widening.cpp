#include "virtual_gpu/widening.h"

#include <span>

namespace dpcheck::virtual_gpu {
namespace {

using at::ScalarType;
using torch::jit::Stack;

bool holds_tensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

/// The dtype to widen from. Empty for mixed floating-point arguments, which the kernel should reject.
std::optional<ScalarType> narrow_type(const Rule& rule, std::span<const c10::IValue> arguments) {
  if (arguments.empty() || !holds_tensor(arguments[0]) || arguments[0].toTensor().layout() != at::kStrided) return {};
  const ScalarType narrow = c10::toRealValueType(arguments[0].toTensor().scalar_type());
  const bool wanted = (rule.widen_half && (narrow == at::kHalf || narrow == at::kBFloat16)) ||
                      (rule.widen_integers && at::isIntegralType(narrow, /*includeBool=*/true));
  if (!wanted) return {};
  for (const c10::IValue& argument : arguments) {
    if (holds_tensor(argument) && argument.toTensor().is_floating_point() &&
        argument.toTensor().scalar_type() != narrow) {
      return {};
    }
  }
  return narrow;
}

void convert(c10::IValue& value, ScalarType from, ScalarType to) {
  if (!holds_tensor(value) || c10::toRealValueType(value.toTensor().scalar_type()) != from) return;
  value = value.toTensor().to(value.toTensor().is_complex() ? c10::toComplexType(to) : to);
}

}  // namespace

void run_widened(const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet host_keys, Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = std::span(stack).last(schema.arguments().size());
  const auto narrow = narrow_type(rule, arguments);
  if (!narrow) return op.redispatchBoxed(host_keys, &stack);
  const ScalarType wide = at::isFloatingType(*narrow) ? at::kFloat : at::kDouble;

  const Stack originals(arguments.begin(), arguments.end());
  for (size_t position = 0; position < arguments.size(); ++position) {
    if (schema.arguments()[position].name() != "indices") convert(arguments[position], *narrow, wide);
  }
  const Stack widened(arguments.begin(), arguments.end());
  op.redispatchBoxed(host_keys, &stack);

  const auto results = std::span(stack).last(schema.returns().size());
  for (size_t position = 0; position < originals.size(); ++position) {
    if (!is_written(schema.arguments()[position]) || !holds_tensor(originals[position])) continue;
    const at::Tensor& original = originals[position].toTensor();
    const at::Tensor& copy = widened[position].toTensor();
    if (original.sizes() != copy.sizes()) original.resize_(copy.sizes());
    original.copy_(copy);
    for (c10::IValue& result : results) {
      if (result.isTensor() && result.toTensor().is_same(copy)) result = original;
    }
  }
  for (c10::IValue& result : results) convert(result, wide, *narrow);
}

}  // namespace dpcheck::virtual_gpu
