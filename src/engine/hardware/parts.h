// The experiments. Each relies on as little as it can of what the others test, so that a fault is blamed once:
// a GPU's results are compared on that GPU, and copies are compared on the host with no kernel in between.
#pragma once

#include <chrono>

#include "protocol/hardware.h"

namespace dpcheck {

std::vector<HardwareTest> probe_stack(const Examine& request);
HardwareTest probe_device_memory(const Examine& request, int device);
std::vector<HardwareTest> probe_arithmetic(const Examine& request, int device);
std::vector<HardwareTest> probe_host(const Examine& request);
std::vector<HardwareTest> probe_peer_copies(const Examine& request);
HardwareTest probe_collectives(const Examine& request);

inline bool is_virtual(const Examine& request) { return request.devices == Devices::virtual_gpu; }

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count(); }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace dpcheck
