#include "engine/hardware/outcomes.h"

#include <fmt/format.h>

namespace dpcheck {
namespace {

HardwareTest blamed(HardwareTest test, std::string detail, HardwareTest::Fault fault, std::string fix) {
  test.fault = fault;
  test.fix = std::move(fix);
  return ended(std::move(test), HardwareTest::Status::failed, std::move(detail));
}

}  // namespace

HardwareTest ended(HardwareTest test, HardwareTest::Status status, std::string detail) {
  test.status = status;
  test.detail = std::move(detail);
  return test;
}

HardwareTest blame_device(HardwareTest test, std::string detail) {
  return blamed(std::move(test), std::move(detail), HardwareTest::Fault::device,
                "leave this GPU out with CUDA_VISIBLE_DEVICES; check its cooling, power and clocks, and look for Xid "
                "errors in dmesg");
}

HardwareTest blame_link(HardwareTest test, std::string detail) {
  return blamed(std::move(test), std::move(detail), HardwareTest::Fault::link,
                "reseat the cards, risers and bridges, and check the IOMMU and PCIe ACS settings; between GPUs, "
                "NCCL_P2P_DISABLE=1 makes DDP avoid the direct path");
}

HardwareTest blame_host(HardwareTest test, std::string detail) {
  return blamed(std::move(test), std::move(detail), HardwareTest::Fault::host_memory,
                "turn off any overclocking of the host's memory, run memtest86+, and replace the module that fails");
}

HardwareTest blame_stack(HardwareTest test, std::string detail, std::string fix) {
  return blamed(std::move(test), std::move(detail), HardwareTest::Fault::stack, std::move(fix));
}

std::string binary_size(int64_t bytes) {
  const bool large = bytes >= int64_t{1} << 30U;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / (large ? 0x1p30 : 0x1p20), large ? "GiB" : "MiB");
}

}  // namespace dpcheck
