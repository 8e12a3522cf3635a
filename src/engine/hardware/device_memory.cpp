// Patterns in a GPU's free memory, written and compared by that GPU.
#include <ATen/ops/arange.h>
#include <fmt/format.h>

#include <array>

#include "engine/devices/devices.h"
#include "engine/hardware/driver.h"
#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

constexpr int64_t kLargestChunk = 256 << 20;
constexpr int64_t kLeastChunks = 8;
constexpr std::array<int64_t, 4> kMasks{0, -1, 0x5555555555555555, ~0x5555555555555555};

}  // namespace

HardwareTest probe_device_memory(const Examine& request, int device) {
  const HardwareTest test{.name = "memory", .device = device};
  synchronize(gpu_at(device));
  const CardMemoryNow card = is_virtual(request) ? CardMemoryNow{} : current_card_memory();
  // A fifth stays free, for the comparisons and for whoever else uses the card.
  const int64_t wanted = is_virtual(request) ? request.most_bytes : std::min(request.most_bytes, card.free / 5 * 4);
  const int64_t chunk_bytes = std::min(kLargestChunk, wanted / kLeastChunks / 8 * 8);
  if (chunk_bytes == 0) return ended(test, HardwareTest::Status::skipped, "no memory is free");

  const at::Tensor places = at::arange(chunk_bytes / 8, at::TensorOptions(gpu_at(device)).dtype(at::kLong));
  const at::Tensor expected = empty_words(chunk_bytes, gpu_at(device));
  std::vector<at::Tensor> chunks(wanted / chunk_bytes - 2);
  for (at::Tensor& chunk : chunks) chunk = empty_words(chunk_bytes, gpu_at(device));
  // No two words are alike, so that two addresses which share a cell are noticed.
  const auto write = [&](const at::Tensor& into, int64_t chunk, int64_t mask) {
    return into.copy_(places).add_(chunk * places.numel() + (request.seed << 20U)).bitwise_xor_(mask);
  };
  int wrong = 0;
  for (const int64_t mask : kMasks) {
    for (int64_t i = 0; i < std::ssize(chunks); ++i) write(chunks[i], i, mask);
    for (int64_t i = 0; i < std::ssize(chunks); ++i) wrong += chunks[i].equal(write(expected, i, mask)) ? 0 : 1;
  }
  const std::string covered =
      fmt::format("{} patterns in {}", kMasks.size(), binary_size(chunk_bytes * std::ssize(chunks)));
  if (wrong > 0) {
    return blame_device(test, fmt::format("{} of {} blocks were wrong, compared on the GPU itself ({})", wrong,
                                          chunks.size() * kMasks.size(), covered));
  }
  return ended(test, HardwareTest::Status::ok, covered + (card.total > 0 ? " of " + binary_size(card.total) : ""));
}

}  // namespace dpcheck
