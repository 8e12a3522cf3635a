// An alias is a CPU tensor over a virtual tensor's memory. A virtual GPU runs the CPU's kernels on aliases.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

namespace dpcheck::virtual_gpu {

/// The aliases of one call. Where two arguments are the same tensor or share a storage, so do their aliases, so that
/// kernels' overlap checks still work. An alias does not own its memory and must not outlive this object.
class Aliases {
 public:
  /// A tensor that is undefined or not on a virtual GPU is returned as it is.
  at::Tensor to_host(const at::Tensor& tensor);

  /// The tensor that `host` is an alias of; else a new one on `device` that takes over its memory.
  at::Tensor to_device(const at::Tensor& host, c10::Device device);

  /// Passes on to the originals what a kernel did to their aliases besides writing elements: resizing, restriding.
  void write_back();

 private:
  template <class T>
  struct Pair {
    T device;
    T host;
  };

  c10::Storage host_storage(const c10::Storage& storage);
  c10::Storage device_storage(const c10::Storage& host, c10::Device device);
  std::vector<at::Tensor> device_parts(const at::Tensor& host, c10::Device device);

  c10::SmallVector<Pair<c10::Storage>, 4> storages_;
  c10::SmallVector<Pair<at::Tensor>, 4> tensors_;
};

/// While it lives, operators called on aliases go straight to their kernels, as those inside a CUDA kernel would.
class BelowAutograd {
  at::AutoDispatchBelowADInplaceOrView no_autograd_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

/// Visits each defined tensor in a value, at any depth of lists.
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);

/// Replaces each defined tensor in a value. Lists are copied, since the caller may share them.
void replace_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replace);

}  // namespace dpcheck::virtual_gpu
