#include "virtual_gpu/guesses.h"

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/layouts.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/shapes_only.h"

namespace dpcheck::virtual_gpu {
namespace {

Charge* charge_of_dense(const at::Tensor& tensor) { return is_dense(tensor) ? charge_of(tensor.storage()) : nullptr; }

bool is_guessed(const at::Tensor& tensor) {
  const Charge* charge = charge_of_dense(tensor);
  return charge != nullptr && (charge->is_guessed || is_hollow(tensor));
}

void note_host_read(const at::Tensor& tensor) {
  if (at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false))
    record({.kind = MemoryEvent::Kind::guessed_number});
}

}  // namespace

bool reads_guess(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  const std::string& name = op.schema().name();
  const bool selects = name == "aten::index" || name == "aten::masked_select";
  bool reads = false;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!is_guessed(tensor)) return;
      reads = true;
      const bool is_first = &argument == arguments.data();
      const bool decides = selects ? !is_first && tensor.scalar_type() == at::kBool
                                   : is_first && name != "aten::_ctc_loss" && name != "aten::bincount";
      if (decides && op.hasTag(at::Tag::dynamic_output_shape)) record({.kind = MemoryEvent::Kind::guessed_shape});
      if (name == "aten::_local_scalar_dense") note_host_read(tensor);
    });
  }
  return reads;
}

void mark_guessed(std::span<const c10::IValue> results) {
  for (const c10::IValue& result : results) {
    for_each_tensor(result, [](const at::Tensor& tensor) {
      if (Charge* charge = charge_of_dense(tensor)) charge->is_guessed = true;
    });
  }
}

void follow_copy(const at::Tensor& to, const at::Tensor& from) {
  if (!is_guessed(from)) return;
  if (Charge* charge = charge_of_dense(to)) charge->is_guessed = true;
  if (to.is_cpu()) note_host_read(from);
}

}  // namespace dpcheck::virtual_gpu
