#include "engine/hardware/outcomes.h"

#include <fmt/format.h>

namespace dpcheck {
namespace {

Probe blamed(Probe probe, std::string detail, std::string code, std::string fix) {
  probe.code = std::move(code);
  probe.fix = std::move(fix);
  return ended(std::move(probe), Probe::Status::failed, std::move(detail));
}

}  // namespace

Probe ended(Probe probe, Probe::Status status, std::string detail) {
  probe.status = status;
  probe.detail = std::move(detail);
  return probe;
}

Probe blame_device(Probe probe, std::string detail) {
  return blamed(std::move(probe), std::move(detail), "faulty-device",
                "leave this GPU out with CUDA_VISIBLE_DEVICES; check its cooling, power and clocks, and look for Xid "
                "errors in dmesg");
}

Probe blame_link(Probe probe, std::string detail) {
  return blamed(std::move(probe), std::move(detail), "faulty-link",
                "reseat the cards, risers and bridges, and check the IOMMU and PCIe ACS settings; between GPUs, "
                "NCCL_P2P_DISABLE=1 makes DDP avoid the direct path");
}

Probe blame_host(Probe probe, std::string detail) {
  return blamed(std::move(probe), std::move(detail), "faulty-host-memory",
                "turn off any overclocking of the host's memory, run memtest86+, and replace the module that fails");
}

Probe blame_stack(Probe probe, std::string detail, std::string fix) {
  return blamed(std::move(probe), std::move(detail), "stack-mismatch", std::move(fix));
}

std::string binary_size(int64_t bytes) {
  const bool large = bytes >= int64_t{1} << 30U;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / (large ? 0x1p30 : 0x1p20), large ? "GiB" : "MiB");
}

}  // namespace dpcheck
