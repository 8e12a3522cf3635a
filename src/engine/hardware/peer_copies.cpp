// Copies from each GPU to each other one.
#include <fmt/format.h>

#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

constexpr int kPeerRounds = 8;

HardwareTest probe_pair(const Examine& request, int from, int to, double seconds) {
  const HardwareTest test{.name = "peer copies", .device = from, .peer = to};
  const at::Tensor pattern = empty_words(route_bytes(request), c10::kCPU);
  const at::Tensor source = empty_words(route_bytes(request), gpu_at(from));
  const at::Tensor target = empty_words(route_bytes(request), gpu_at(to));
  Route route(source, target);
  const Stopwatch watch;
  int64_t damaged = 0;
  for (int round = 0; round < kPeerRounds && (round == 0 || watch.seconds() < seconds); ++round) {
    // A pattern of its own, since the target may be memory that still holds another pair's.
    write_pattern(words_in(pattern), ((request.seed * request.gpus + from) * request.gpus + to) * kPeerRounds + round);
    source.copy_(pattern);
    route.carry();
    // Only a difference between what the two GPUs hold is the link's doing.
    if (count_differences(words_in(target.cpu()), words_in(pattern)) > 0)
      damaged += count_differences(words_in(read_back(source)), words_in(read_back(target)));
  }
  if (damaged > 0) {
    return blame_link(test, fmt::format("{} words were damaged in {} copies from GPU {} to GPU {}, though both GPUs "
                                        "and their copies to the host are sound",
                                        damaged, route.copies(), from, to));
  }
  const std::string speed = is_virtual(request) ? "" : fmt::format(", {:.1f} GB/s", route.gigabytes_per_second());
  return ended(test, HardwareTest::Status::ok, fmt::format("{} copies{}", route.copies(), speed));
}

}  // namespace

std::vector<HardwareTest> probe_peer_copies(const Examine& request) {
  const std::vector<int>& devices = request.placement.device_indices;
  const auto pairs = static_cast<double>(devices.size() * (devices.size() - 1));
  std::vector<HardwareTest> tests;
  for (const int from : devices) {
    for (const int to : devices) {
      if (from != to) tests.push_back(probe_pair(request, from, to, request.seconds / pairs));
    }
  }
  return tests;
}

}  // namespace dpcheck
