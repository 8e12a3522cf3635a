// What the Python adapter needs beyond api.h, offered as operators because tensors and generators cross over.
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>

#include "virtual_gpu/generator.h"
#include "virtual_gpu/host_weights.h"
#include "virtual_gpu/kernels.h"
#include "virtual_gpu/memory.h"

namespace dpcheck::virtual_gpu {
namespace {

at::Generator generator_of(int64_t device) { return default_generator(static_cast<c10::DeviceIndex>(device)); }

void resize_storage(const at::Tensor& tensor, int64_t bytes) {
  TORCH_CHECK(bytes >= 0, "Trying to resize a storage to a negative size: ", bytes);
  const c10::Storage& storage = tensor.storage();
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr resized = device_allocator()->allocate(bytes);
  const size_t kept = std::min<size_t>(bytes, storage.nbytes());
  if (kept > 0) std::memcpy(resized.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(resized));
  storage.set_nbytes(static_cast<size_t>(bytes));
}

void label(at::TensorList tensors, int64_t use) {
  for (const at::Tensor& tensor : tensors) {
    if (const Charge* charge = tensor.has_storage() ? charge_of(tensor.storage()) : nullptr)
      charge->label(static_cast<Use>(use));
  }
}

}  // namespace

void install_python_ops() {
  static auto* const library =
      new torch::Library(torch::Library::DEF, "dpcheck_virtual_gpu", std::nullopt, __FILE__, __LINE__);
  library->def("default_generator(int device) -> Generator?", &generator_of);
  library->def("resize_storage(Tensor tensor, int bytes) -> ()", &resize_storage);
  library->def("label(Tensor[] tensors, int use) -> ()", &label);
  library->def("make_hollow(Tensor tensor) -> bool", &make_hollow);
  library->def("add_checkpoint(Tensor bytes) -> ()", &add_checkpoint);
}

}  // namespace dpcheck::virtual_gpu
