// Broadcasts and sums whose results every rank can work out for itself.
#include "engine/parallel/collectives.h"

#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>
#include <set>

#include "engine/devices/devices.h"
#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

constexpr int kCollectiveRounds = 8;
constexpr int64_t kSmallMessage = 4096;

const GroupPtr& group_for(const Examine& request) {
  if (request.devices == Devices::shared) {
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    setenv("NCCL_HOSTID", ("dpcheck-" + std::to_string(std::random_device()())).c_str(), 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  }
  static std::map<int, GroupPtr> groups;
  GroupPtr& group = groups[request.placement.group];
  if (!group) group = make_group(request.placement, request.devices);
  return group;
}

// Floats as in training, but small whole ones, whose sum is exact in any order.
at::Tensor message_of(int64_t bytes, int64_t seed) {
  const at::Tensor message = empty_words(bytes / 2, c10::kCPU);
  write_pattern(words_in(message), seed);
  return message.view(at::kShort).to(at::kFloat);
}

}  // namespace

// A failure's `peer` is the rank whose broadcasts were damaged, if there is just one.
HardwareTest probe_collectives(const Examine& request) {
  const RankPlacement& placement = request.placement;
  const c10::Device device = gpu_at(placement.device_indices.front());
  const c10::DeviceGuard guard(device);
  const GroupPtr& group = group_for(request);
  const auto upload = [&](const at::Tensor& message) {
    std::optional<at::Tensor> uploaded = upload_intact(message, device);
    TORCH_CHECK(uploaded, "collectives cannot be verified, since copies to GPU ", device.index(), " are damaged");
    return *uploaded;
  };
  int calls = 0, damaged = 0;
  const auto is_intact = [&](const at::Tensor& received, const at::Tensor& expected) {
    const bool intact = count_differences(words_in(read_back(received)), words_in(expected)) == 0;
    ++calls;
    damaged += intact ? 0 : 1;
    return intact;
  };

  std::set<int> bad_roots;
  double fastest = 0;
  for (int round = 0; round < kCollectiveRounds; ++round) {
    const int64_t seed = request.seed * kCollectiveRounds + round;
    const at::Tensor small = message_of(kSmallMessage, seed);
    for (int root = 0; root < placement.world; ++root) {
      std::vector<at::Tensor> message{upload(small.add(placement.rank))};
      group->broadcast(message, {.rootRank = root})->wait();
      if (!is_intact(message[0], small.add(root))) bad_roots.insert(root);
    }
    const at::Tensor base = round % 2 == 0 ? small : message_of(route_bytes(request), seed);
    const at::Tensor sum = upload(base.add(placement.rank));
    sum_in_place(group, upload(small));  // so that the ranks start the timed one together
    synchronize(device);
    const Stopwatch watch;
    sum_in_place(group, sum);
    synchronize(device);
    fastest = std::max(fastest, static_cast<double>(sum.nbytes()) / watch.seconds() / 1e9);
    is_intact(sum, base.mul(placement.world).add_(placement.world * (placement.world - 1) / 2));
  }

  const std::string name = is_virtual(request) ? "Gloo collectives" : "NCCL collectives";
  if (damaged == 0) {
    return ended({.name = name}, HardwareTest::Status::ok,
                 fmt::format("{} broadcasts and sums among {} ranks{}", calls, placement.world,
                             is_virtual(request) ? "" : fmt::format(", summing {:.1f} GB/s", fastest)));
  }
  return blame_link(
      {.name = name, .device = device.index(), .peer = bad_roots.size() == 1 ? *bad_roots.begin() : -1},
      fmt::format("{} of {} results were wrong on rank {}{}", damaged, calls, placement.rank,
                  bad_roots.empty() ? "" : fmt::format(", with broadcasts from rank {}", fmt::join(bad_roots, ", "))));
}

}  // namespace dpcheck
