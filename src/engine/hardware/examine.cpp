#include "engine/hardware/examine.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>

#include "engine/devices/devices.h"
#include "engine/hardware/card_state.h"
#include "engine/hardware/driver.h"
#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

// CUDA's errors reach this far only as text.
HardwareTest explain_device_error(int device, const std::exception& error) {
  const Failure failure = failure_of(error);
  const std::string line = failure.message.substr(0, failure.message.find('\n'));
  const auto says = [&](const char* words) { return line.find(words) != std::string::npos; };
  const HardwareTest test{.name = "kernels", .device = device};
  if (failure.kind == Failure::Kind::out_of_memory || says("out of memory") || says("ALLOC_FAILED") || says("busy"))
    return ended(test, HardwareTest::Status::skipped, "other processes hold this GPU or its memory: " + line);
  if (says("no kernel image") || says("unsupported toolchain") || says("driver") || says("MISMATCH") ||
      says("LOADING_FAILED")) {
    return blame_stack(test, "torch cannot use this GPU: " + line,
                       "install a torch that suits the card and its driver");
  }
  return blame_device(test, "a plain operation failed: " + line);
}

std::vector<HardwareTest> probe_device(const Examine& request, int device) {
  std::vector<HardwareTest> tests;
  try {
    const c10::DeviceGuard guard(gpu_at(device));
    // Arithmetic comes first, while cuBLAS and cuDNN can still have memory.
    tests = probe_arithmetic(request, device);
    tests.push_back(probe_device_memory(request, device));
  } catch (const c10::Error& error) {
    tests.push_back(explain_device_error(device, error));
  }
  // Last, so that it includes what the load has just caused.
  if (!is_virtual(request)) tests.push_back(judge_card_state(read_card_state(card_uuid(device)), device));
  return tests;
}

}  // namespace

std::vector<HardwareTest> examine(Examine request) {
  if (has_virtual_gpus() && !is_virtual(request) && request.part != Examine::Part::stack) {
    // Virtual GPUs that play cards can bear no more than other virtual ones.
    std::tie(request.devices, request.most_bytes) =
        std::pair(Devices::virtual_gpu, std::min<int64_t>(request.most_bytes, 1 << 20));
  }
  if (is_virtual(request)) {
    set_virtual_gpus(request.gpus);
    at::set_num_threads(1);
  }
  // Without this, cuDNN's RNNs need not give the same bits twice.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);

  if (request.part == Examine::Part::stack) return probe_stack(request);
  if (request.part == Examine::Part::host_memory) return probe_host(request);
  if (request.placement.device_indices.empty()) return {};
  if (request.part == Examine::Part::peer_copies) return probe_peer_copies(request);
  if (request.part == Examine::Part::collectives) return {probe_collectives(request)};
  return probe_device(request, request.placement.device_indices.front());
}

}  // namespace dpcheck
