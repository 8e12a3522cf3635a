#include "virtual_gpu/aliases.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "virtual_gpu/layouts.h"
#include "virtual_gpu/memory.h"
#include "virtual_gpu/refusal.h"

namespace dpcheck::virtual_gpu {
namespace {

// These keys change what the stored bytes mean, so they belong to an alias too.
constexpr c10::DispatchKeySet value_keys{c10::DispatchKey::Conjugate, c10::DispatchKey::Negative,
                                         c10::DispatchKey::ZeroTensor};

void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

at::Tensor dense_like(const at::Tensor& like, c10::Storage storage, c10::DispatchKey backend) {
  const c10::DispatchKeySet keys = (like.key_set() & value_keys).add(backend);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  copy_geometry(like, tensor);
  return tensor;
}

bool same_geometry(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() && a.storage_offset() == b.storage_offset();
}

bool same_parts(const at::Tensor& a, const at::Tensor& b) {
  return std::ranges::equal(parts_of(a), parts_of(b), [](const at::Tensor& x, const at::Tensor& y) {
    return x.storage().data() == y.storage().data() && same_geometry(x, y);
  });
}

bool may_hold_tensors(const c10::IValue& value) {
  if (!value.isList()) return false;
  const auto items = value.toListRef();
  return !items.empty() && (items[0].isTensor() || items[0].isNone() || items[0].isList());
}

}  // namespace

at::Tensor Aliases::to_host(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  for (const auto& pair : tensors_) {
    if (pair.device.is_same(tensor)) return pair.host;
  }
  at::Tensor host;
  if (is_dense(tensor)) {
    host = dense_like(tensor, host_storage(tensor.storage()), c10::DispatchKey::CPU);
  } else {
    std::vector<at::Tensor> parts = parts_of(tensor);
    for (at::Tensor& part : parts) part = dense_like(part, host_storage(part.storage()), c10::DispatchKey::CPU);
    host = assemble(tensor, parts);
  }
  tensors_.push_back({tensor, host});
  return host;
}

at::Tensor Aliases::to_device(const at::Tensor& host, c10::Device device) {
  if (!host.defined()) return host;
  for (const auto& pair : tensors_) {
    if (pair.host.is_same(host)) return pair.device;
  }
  if (host.is_quantized()) refuse("quantized tensors");
  if (!is_dense(host)) return assemble(host, device_parts(host, device));
  return dense_like(host, device_storage(host.storage(), device), c10::DispatchKey::CUDA);
}

void Aliases::write_back() {
  for (const auto& [device, host] : storages_) {
    if (device.data() == host.data()) continue;
    device.set_data_ptr_noswap(adopt(host, device.device()));
    device.set_nbytes(host.nbytes());
  }
  for (const auto& [device, host] : tensors_) {
    if (device.is_nested()) continue;
    if (!is_dense(device)) {
      if (host.sizes() != device.sizes() || !same_parts(device, host)) {
        refill(device, host, device_parts(host, device.device()));
      } else if (device.is_sparse()) {
        device._coalesced_(host.is_coalesced());
      }
      continue;
    }
    c10::Storage storage = device_storage(host.storage(), device.device());
    if (!storage.is_alias_of(device.storage()))
      device.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
    if (!same_geometry(device, host)) copy_geometry(host, device);
    // Some kernels, such as the triangular solvers, hand back a conjugate view in place of the values.
    if (device.is_conj() != host.is_conj()) device._set_conj(host.is_conj());
    if (device.is_neg() != host.is_neg()) device._set_neg(host.is_neg());
  }
}

c10::Storage Aliases::host_storage(const c10::Storage& storage) {
  for (const auto& pair : storages_) {
    if (pair.device.is_alias_of(storage)) return pair.host;
  }
  c10::Storage host(c10::Storage::use_byte_size_t{}, storage.nbytes(), c10::DataPtr(storage.mutable_data(), c10::kCPU),
                    c10::GetCPUAllocator(), storage.resizable());
  storages_.push_back({storage, host});
  return host;
}

c10::Storage Aliases::device_storage(const c10::Storage& host, c10::Device device) {
  for (const auto& pair : storages_) {
    if (pair.host.is_alias_of(host)) return pair.device;
  }
  c10::Storage storage(c10::Storage::use_byte_size_t{}, host.nbytes(), adopt(host, device), device_allocator(),
                       /*resizable=*/true);
  storages_.push_back({storage, host});
  return storage;
}

std::vector<at::Tensor> Aliases::device_parts(const at::Tensor& host, c10::Device device) {
  std::vector<at::Tensor> parts = parts_of(host);
  for (at::Tensor& part : parts) part = to_device(part, device);
  return parts;
}

void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (may_hold_tensors(value)) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

void replace_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = replace(value.toTensor());
  } else if (may_hold_tensors(value)) {
    c10::impl::GenericList replaced(value.toList().elementType());
    for (c10::IValue item : value.toListRef()) {
      replace_tensors(item, replace);
      replaced.push_back(std::move(item));
    }
    value = replaced;
  }
}

}  // namespace dpcheck::virtual_gpu
