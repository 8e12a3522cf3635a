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

Probe probe_host_buffer(const std::string& name, int64_t bytes, bool pinned, int64_t seed) {
  const at::Tensor buffer = empty_words(bytes, c10::kCPU, pinned);
  Probe probe = probe_words({.name = name}, words_in(buffer), seed);
  const int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (probe.status == Probe::Status::ok)
    probe.detail += fmt::format(", {:.2g}% of {}", 100.0 * static_cast<double>(bytes) / total, binary_size(total));
  return probe;
}

Probe probe_round_trips(const Examine& request, int device, int rounds) {
  const Probe probe{.name = "host copies", .device = device};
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
    return ended(probe, Probe::Status::ok, fmt::format("{} copies, pageable and pinned{}", copies, speed));
  return blame_link(
      probe, fmt::format("{} words were damaged in {} copies between the host and GPU {}", damaged, copies, device));
}

// Damage on every GPU's path lies in what they share, the host. Damage on some lies in their links.
std::vector<Probe> probe_host_copies(const Examine& request) {
  std::vector<Probe> probes;
  probes.reserve(request.seat.device_indices.size());
  for (const int device : request.seat.device_indices)
    probes.push_back(probe_round_trips(request, device, kRoundTrips));
  const auto damaged = [&] { return std::ranges::count(probes, Probe::Status::failed, &Probe::status); };
  if (damaged() == 0) return probes;
  if (probes.size() == 1) {
    probes[0].detail += "; with no second GPU to compare, the host's side of the copies may be the cause instead";
    return probes;
  }
  // A rare fault may have spared a path by chance.
  for (Probe& probe : probes) {
    if (probe.status == Probe::Status::ok) probe = probe_round_trips(request, probe.device, 8 * kRoundTrips);
  }
  if (damaged() < std::ssize(probes)) return probes;
  std::string detail = "copies are damaged whichever GPU they go to, and the GPUs themselves compute correctly";
  for (const Probe& probe : probes) detail += "\n" + probe.detail;
  return {blame_host({.name = "host copies"}, detail)};
}

}  // namespace

std::vector<Probe> probe_host(const Examine& request) {
  const int64_t bytes = std::min(request.most_bytes, available_host_bytes() / 4);
  std::vector<Probe> probes{probe_host_buffer("host memory", bytes, false, request.seed)};
  if (request.seat.device_indices.empty()) {
    probes.push_back(ended({.name = "pinned memory"}, Probe::Status::skipped, "needs a GPU that works"));
    return probes;
  }
  probes.push_back(probe_host_buffer("pinned memory", bytes / 4, true, request.seed));
  if (std::ranges::count(probes, Probe::Status::failed, &Probe::status) > 0) {
    probes.push_back(ended({.name = "host copies"}, Probe::Status::skipped, "the host's memory is faulty"));
    return probes;
  }
  std::ranges::move(probe_host_copies(request), std::back_inserter(probes));
  return probes;
}

}  // namespace dpcheck
