#include "engine/hardware/transfers.h"

#include <ATen/ops/empty.h>

#include "engine/devices/devices.h"
#include "engine/hardware/parts.h"

namespace dpcheck {
namespace {

constexpr int64_t kSmallCopyWords = 8;
constexpr int kUploadAttempts = 4;

std::vector<at::Tensor> route_pieces(const at::Tensor& buffer) {
  std::vector<int64_t> sizes(Route::kSmallCopies, kSmallCopyWords);
  sizes.push_back(buffer.numel() - Route::kSmallCopies * kSmallCopyWords);
  return buffer.split_with_sizes(sizes);
}

}  // namespace

c10::Device gpu_at(int index) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)}; }

at::Tensor empty_words(int64_t bytes, c10::Device device, bool pinned) {
  return at::empty({bytes / 8}, at::TensorOptions(device).dtype(at::kLong).pinned_memory(pinned));
}

Words words_in(const at::Tensor& on_host) { return {static_cast<uint64_t*>(on_host.data_ptr()), on_host.nbytes() / 8}; }

at::Tensor read_back(const at::Tensor& on_gpu) {
  at::Tensor first = on_gpu.cpu();
  const at::Tensor second = on_gpu.cpu();
  if (count_differences(words_in(first), words_in(second)) == 0) return first;
  const at::Tensor third = on_gpu.cpu();
  const Words a = words_in(first), b = words_in(second), c = words_in(third);
  for (size_t i = 0; i < a.size(); ++i) a[i] = (a[i] & b[i]) | (a[i] & c[i]) | (b[i] & c[i]);
  return first;
}

std::optional<at::Tensor> upload_intact(const at::Tensor& on_host, c10::Device device) {
  for (int attempt = 0; attempt < kUploadAttempts; ++attempt) {
    at::Tensor uploaded = on_host.to(device);
    if (count_differences(words_in(uploaded.cpu()), words_in(on_host)) == 0) return uploaded;
  }
  return std::nullopt;
}

Route::Route(const at::Tensor& from, const at::Tensor& to) : from_(route_pieces(from)), to_(route_pieces(to)) {}

void Route::carry() {
  const auto finish = [&] {
    synchronize(from_.back().device());
    synchronize(to_.back().device());
  };
  for (int64_t i = 0; i < kSmallCopies; ++i) to_[i].copy_(from_[i]);
  finish();
  const Stopwatch watch;
  to_.back().copy_(from_.back());
  finish();
  fastest_ = std::max(fastest_, static_cast<double>(to_.back().nbytes()) / watch.seconds() / 1e9);
  copies_ += kSmallCopies + 1;
}

int64_t route_bytes(const Examine& request) { return is_virtual(request) ? 128 << 10 : 32 << 20; }

}  // namespace dpcheck
