#include "virtual_gpu/host_weights.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "virtual_gpu/kernels.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/shapes_only.h"

namespace dpcheck::virtual_gpu {
namespace {

std::mutex checkpoints_mutex;
auto* const checkpoints = new std::vector<at::Tensor>;  // kept, so that their addresses stay their own

bool is_large_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.has_storage() && tensor.is_floating_point() &&
         hollow_size(tensor.sym_numel().maybe_as_int().value_or(0));
}

bool is_unread(const at::Tensor& tensor) {
  return is_large_on_host(tensor) && (is_untouched_on_host(tensor.storage()) || lies_in_checkpoint(tensor));
}

void write_unless_hollow(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const at::Tensor& target = arguments[0].toTensor();
  const bool is_copy = op.schema().name() == "aten::copy_";
  if (is_unread(target) || (is_copy && is_unread(arguments[1].toTensor()) && make_hollow(target)))
    return torch::jit::drop(*stack, arguments.size() - 1);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
                     stack);
}

}  // namespace

void add_checkpoint(const at::Tensor& bytes) {
  const std::lock_guard lock(checkpoints_mutex);
  checkpoints->push_back(bytes);
}

bool lies_in_checkpoint(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || !tensor.has_storage()) return false;
  const auto address = reinterpret_cast<uintptr_t>(tensor.storage().data());
  const std::lock_guard lock(checkpoints_mutex);
  return std::ranges::any_of(*checkpoints, [&](const at::Tensor& file) {
    return address - reinterpret_cast<uintptr_t>(file.const_data_ptr()) < file.nbytes();
  });
}

bool make_hollow(const at::Tensor& tensor) {
  if (!is_large_on_host(tensor)) return false;
  const c10::Storage& storage = tensor.storage();
  if (!storage.resizable() || storage.nbytes() != tensor.nbytes()) return false;
  storage.set_data_ptr_noswap(allocate_untouched_on_host(storage.nbytes()));
  return true;
}

void install_host_weights() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op =
        name.getNamespace() == "aten" && name.name.ends_with('_') ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || !op->schema().is_mutable() || op->schema().returns().size() != 1) continue;
    const bool fills = name.name == "aten::copy_" || name.name == "aten::fill_" || name.name == "aten::zero_";
    const bool is_composite = op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
    if (!is_composite && (fills || op->hasTag(at::Tag::pointwise) || op->hasTag(at::Tag::nondeterministic_seeded)))
      register_kernel(name, c10::DispatchKey::BackendSelect,
                      c10::KernelFunction::makeFromBoxedFunction<&write_unless_hollow>());
  }
}

}  // namespace dpcheck::virtual_gpu
