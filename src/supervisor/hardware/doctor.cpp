#include "supervisor/hardware/doctor.h"

#include "supervisor/hardware/examination.h"

namespace dpcheck {

void examine_machine(Cluster& cluster, const DoctorOptions& options,
                     const std::function<void(const std::string&)>& show_progress, DoctorReport& report) {
  const auto began = std::chrono::steady_clock::now();
  report.devices = options.devices.value_or(Devices::real);
  const Effort effort = report.devices == Devices::virtual_gpu ? kVirtualEffort : kFullEffort;
  do {
    DoctorOptions reseeded = options;
    reseeded.seed += report.rounds;
    Examination round(cluster, reseeded, effort);
    const auto step = [&](const char* what, void (Examination::*examine)()) {
      show_progress(options.soak_seconds > 0 ? what + (", round " + std::to_string(report.rounds + 1)) : what);
      (round.*examine)();
      report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
      if (report.rounds == 0 || round.has_failed()) report.checks = round.checks();
    };
    // Each step relies only on what the earlier ones have found sound.
    step("versions", &Examination::examine_stack);
    step("versions", &Examination::choose_gpus);
    step("each GPU", &Examination::examine_gpus);
    step("host memory", &Examination::examine_hosts);
    step("peer copies", &Examination::examine_peer_copies);
    step("collectives", &Examination::examine_collectives);
    report.checks = round.checks();
    ++report.rounds;
    if (round.has_failed()) return;
  } while (report.seconds < options.soak_seconds);
}

std::vector<HardwareTest> examine_quickly(Cluster& cluster, Devices devices, int device) {
  Examination examination(cluster, {.devices = devices},
                          devices == Devices::virtual_gpu ? kVirtualEffort : kQuickEffort);
  examination.examine_stack();
  examination.choose_gpu(device);
  examination.examine_gpus();
  std::vector<HardwareTest> tests;
  for (const Check& check : examination.checks()) tests.push_back(check.test);
  return tests;
}

}  // namespace dpcheck
