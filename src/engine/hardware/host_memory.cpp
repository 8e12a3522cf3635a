// The host's memory, and the copies that pass through it.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

constexpr int kRoundTrips = 3;

int64_t available_host_bytes() {
  int64_t available = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream lines("/proc/meminfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("MemAvailable:")) available = std::stoll(line.substr(line.find(':') + 1)) * 1024;
  }
  // A container may have far less than its host.
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit) available = std::min(available, limit);
  }
  return available;
}

HardwareTest probe_host_buffer(const std::string& name, int64_t bytes, bool pinned, int64_t seed) {
  const at::Tensor buffer = empty_words(bytes, c10::kCPU, pinned);
  HardwareTest test = probe_words({.name = name}, words_in(buffer), seed);
  const int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (test.status == HardwareTest::Status::ok)
    test.detail += fmt::format(", {:.2g}% of {}", 100.0 * static_cast<double>(bytes) / total, binary_size(total));
  return test;
}

HardwareTest probe_round_trips(const Examine& request, int device, int rounds) {
  const HardwareTest test{.name = "host copies", .device = device};
  const at::Tensor on_gpu = empty_words(route_bytes(request), gpu_at(device));
  int64_t damaged = 0, copies = 0;
  std::string speed;
  for (const bool pinned : {false, true}) {
    const at::Tensor sent = empty_words(route_bytes(request), c10::kCPU, pinned);
    const at::Tensor returned = empty_words(route_bytes(request), c10::kCPU, pinned);
    Route up(sent, on_gpu), down(on_gpu, returned);
    for (int round = 0; round < rounds; ++round) {
      write_pattern(words_in(sent), request.seed + copies + up.copies());
      up.carry();
      down.carry();
      damaged += count_differences(words_in(sent), words_in(returned));
    }
    copies += up.copies() + down.copies();
    if (pinned && !is_virtual(request))
      speed = fmt::format("; {:.1f} GB/s up, {:.1f} GB/s down", up.gigabytes_per_second(), down.gigabytes_per_second());
  }
  if (damaged == 0)
    return ended(test, HardwareTest::Status::ok, fmt::format("{} copies, pageable and pinned{}", copies, speed));
  return blame_link(
      test, fmt::format("{} words were damaged in {} copies between the host and GPU {}", damaged, copies, device));
}

// Damage on every GPU's path lies in what they share, the host. Damage on some lies in their links.
std::vector<HardwareTest> probe_host_copies(const Examine& request) {
  std::vector<HardwareTest> tests;
  tests.reserve(request.placement.device_indices.size());
  for (const int device : request.placement.device_indices)
    tests.push_back(probe_round_trips(request, device, kRoundTrips));
  const auto damaged = [&] { return std::ranges::count(tests, HardwareTest::Status::failed, &HardwareTest::status); };
  if (damaged() == 0) return tests;
  if (tests.size() == 1) {
    tests[0].detail += "; with no second GPU to compare, the host's side of the copies may be the cause instead";
    return tests;
  }
  // A rare fault may have spared a path by chance.
  for (HardwareTest& test : tests) {
    if (test.status == HardwareTest::Status::ok) test = probe_round_trips(request, test.device, 8 * kRoundTrips);
  }
  if (damaged() < std::ssize(tests)) return tests;
  std::string detail = "copies are damaged whichever GPU they go to, and the GPUs themselves compute correctly";
  for (const HardwareTest& test : tests) detail += "\n" + test.detail;
  return {blame_host({.name = "host copies"}, detail)};
}

}  // namespace

std::vector<HardwareTest> probe_host(const Examine& request) {
  const int64_t bytes = std::min(request.most_bytes, available_host_bytes() / 4);
  std::vector<HardwareTest> tests{probe_host_buffer("host memory", bytes, false, request.seed)};
  if (request.placement.device_indices.empty()) {
    tests.push_back(ended({.name = "pinned memory"}, HardwareTest::Status::skipped, "needs a GPU that works"));
    return tests;
  }
  tests.push_back(probe_host_buffer("pinned memory", bytes / 4, true, request.seed));
  if (std::ranges::count(tests, HardwareTest::Status::failed, &HardwareTest::status) > 0) {
    tests.push_back(ended({.name = "host copies"}, HardwareTest::Status::skipped, "the host's memory is faulty"));
    return tests;
  }
  std::ranges::move(probe_host_copies(request), std::back_inserter(tests));
  return tests;
}

}  // namespace dpcheck
