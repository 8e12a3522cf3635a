#include <ATen/ATen.h>
#include <ATen/TensorIterator.h>

#include "engine/tensors/cpu_loop.h"
#include "engine/tensors/sums.h"

namespace dpcheck {
namespace {

// Chunks depend only on the number of entries, and are merged in order, whichever thread had them.
constexpr int64_t kLeastChunk = 1 << 16;
constexpr int64_t kMostChunks = 1024;

// at::parallel_for is serial in code built without OpenMP, while this loop runs inside LibTorch, on its threads.
void for_each_in_parallel(std::vector<ErrorSums>& parts, c10::function_ref<void(ErrorSums&)> body) {
  const at::Tensor first_bytes =
      at::from_blob(parts.data(), {std::ssize(parts)}, {int64_t{sizeof(ErrorSums)}}, at::kByte);
  const auto loop = [&](char** data, const int64_t* /*strides*/, int64_t count, int64_t /*rows*/) {
    for (int64_t i = 0; i < count; ++i) body(reinterpret_cast<ErrorSums*>(data[0])[i]);
  };
  at::TensorIteratorConfig().add_input(first_bytes).build().for_each(loop, /*grain_size=*/1);
}

ErrorSums sums_of_chunk(const at::TensorIterator& pairs, at::Range chunk) {
  CpuLoop loop(pairs.dtype(0), pairs.dtype(1));
  // The strides are those of both tensors within a row, and then those of both between rows.
  const auto add_rows = [&](char** data, const int64_t* strides, int64_t count, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      loop.add({data[0] + row * strides[2], strides[0]}, {data[1] + row * strides[3], strides[1]}, count);
    }
  };
  pairs.serial_for_each(add_rows, chunk);
  return loop.finish();
}

CpuLoop::Row as_one_row(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.element_size()};
}

}  // namespace

at::TensorIterator pairs_of_entries(const at::Tensor& reference, const at::Tensor& candidate) {
  return at::TensorIteratorConfig()
      .check_all_same_dtype(false)
      .add_const_input(reference)
      .add_const_input(candidate)
      .build();
}

std::optional<ErrorSums> sums_on_cpu(const at::Tensor& reference, const at::Tensor& candidate) {
  if (!CpuLoop::reads(reference.scalar_type()) || !CpuLoop::reads(candidate.scalar_type())) return std::nullopt;
  const int64_t count = reference.numel();
  // Most tensors are small and contiguous, and building a TensorIterator would cost more than summing them.
  if (count <= kLeastChunk && reference.is_contiguous() && candidate.is_contiguous()) {
    CpuLoop loop(reference.scalar_type(), candidate.scalar_type());
    loop.add(as_one_row(reference), as_one_row(candidate), count);
    return loop.finish();
  }
  const at::TensorIterator pairs = pairs_of_entries(reference, candidate);
  if (count <= kLeastChunk) return sums_of_chunk(pairs, {0, count});

  const int64_t chunk = kLeastChunk * (1 + (count - 1) / (kLeastChunk * kMostChunks));
  std::vector<ErrorSums> parts(1 + (count - 1) / chunk);
  for_each_in_parallel(parts, [&](ErrorSums& part) {
    const int64_t first = (&part - parts.data()) * chunk;
    part = sums_of_chunk(pairs, {first, std::min(first + chunk, count)});
  });
  ErrorSums sums;
  for (const ErrorSums& part : parts) sums.merge(part);
  return sums;
}

}  // namespace dpcheck
