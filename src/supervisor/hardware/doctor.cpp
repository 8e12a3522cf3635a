#include "supervisor/hardware/doctor.h"

#include "supervisor/hardware/examination.h"

namespace dpcheck {
namespace {

Effort quick_effort(Devices devices) { return devices == Devices::virtual_gpu ? kVirtualEffort : kQuickEffort; }

std::vector<HardwareTest> tests_of(const Examination& examination) {
  std::vector<HardwareTest> tests;
  for (const Check& check : examination.checks()) tests.push_back(check.test);
  return tests;
}

}  // namespace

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
  Examination examination(cluster, {.devices = devices}, quick_effort(devices));
  examination.examine_stack();
  examination.choose_gpu(device);
  examination.examine_gpus();
  return tests_of(examination);
}

std::vector<HardwareTest> examine_links(Cluster& cluster, Devices devices, int gpus, bool of_ranks) {
  Examination examination(cluster, {.devices = devices, .gpus = gpus}, quick_effort(devices));
  examination.examine_stack();
  of_ranks ? examination.choose_ranks(gpus) : examination.choose_gpus();
  of_ranks ? examination.examine_collectives() : examination.examine_peer_copies();
  return tests_of(examination);
}

}  // namespace dpcheck
