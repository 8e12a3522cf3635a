#include "virtual_gpu/layouts.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/DeviceGuard.h>

namespace dpcheck::virtual_gpu {
namespace {

using at::native::NestedTensorImpl;

template <class Impl>
Impl& impl_of(const at::Tensor& tensor) {
  return *static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

}  // namespace

std::vector<at::Tensor> parts_of(const at::Tensor& tensor) {
  if (tensor.is_nested()) return {impl_of<NestedTensorImpl>(tensor).get_unsafe_storage_as_tensor()};
  if (tensor.is_sparse()) {
    const auto& coordinates = impl_of<at::SparseTensorImpl>(tensor);
    return {coordinates.indices(), coordinates.values()};
  }
  const auto& compressed = impl_of<at::SparseCsrTensorImpl>(tensor);
  return {compressed.compressed_indices(), compressed.plain_indices(), compressed.values()};
}

at::Tensor assemble(const at::Tensor& like, const std::vector<at::Tensor>& parts) {
  if (like.is_nested()) {
    const auto& nested = impl_of<NestedTensorImpl>(like);
    return at::detail::make_tensor<NestedTensorImpl>(parts[0], nested.get_nested_sizes(), nested.get_nested_strides(),
                                                     nested.get_storage_offsets());
  }
  const c10::Device device = parts[0].device();
  const c10::DeviceGuard guard(device);  // a new sparse tensor takes its index from the current device
  const c10::DispatchKeySet keys(c10::computeDispatchKey(like.scalar_type(), like.layout(), device));
  at::Tensor sparse = like.is_sparse()
                          ? at::detail::make_tensor<at::SparseTensorImpl>(keys, like.dtype())
                          : at::detail::make_tensor<at::SparseCsrTensorImpl>(keys, device, like.layout(), like.dtype());
  refill(sparse, like, parts);
  return sparse;
}

void refill(const at::Tensor& sparse, const at::Tensor& like, const std::vector<at::Tensor>& parts) {
  if (!sparse.is_sparse()) {
    impl_of<at::SparseCsrTensorImpl>(sparse).set_member_tensors(parts[0], parts[1], parts[2], like.sizes());
    return;
  }
  const auto& model = impl_of<at::SparseTensorImpl>(like);
  auto& target = impl_of<at::SparseTensorImpl>(sparse);
  target.raw_resize_(model.sparse_dim(), model.dense_dim(), like.sizes());
  target.set_indices_and_values_unsafe(parts[0], parts[1]);
  target.set_coalesced(model.coalesced());
}

}  // namespace dpcheck::virtual_gpu
