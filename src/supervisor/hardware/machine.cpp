// What no change to the model explains may be the machine's doing.
#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/hardware/doctor.h"

namespace dpcheck::experiments {
namespace {

std::optional<Diagnosis> examine_machine(const FailedTrial& given) {
  std::set<int> examined;
  for (int place = 0; place < given.trial.gpus; ++place) {
    const int device = device_index(given.trial.devices, place, given.runner().gpus_present());
    if (!examined.insert(device).second) continue;
    const std::vector<HardwareTest> tests = examine_quickly(given.runner().cluster(), given.trial.devices, device);
    const auto failed = std::ranges::find(tests, HardwareTest::Status::failed, &HardwareTest::status);
    if (failed == tests.end()) continue;
    return Diagnosis{{{.code = failed->code,
                       .message = failed->detail,
                       .subject = failed->name,
                       .evidence = {"this check runs no code of yours; `dpcheck doctor` makes it in full"},
                       .fix = failed->fix,
                       .replica = failed->device}}};
  }
  return std::nullopt;
}

}  // namespace

// A failure stays on real GPUs only if virtual ones do not show it. Turning cuDNN off would hide a broken card.
std::optional<Diagnosis> examine_real_machine(const FailedTrial& given) {
  return is_real(given.trial.devices) ? examine_machine(given) : std::nullopt;
}

// Virtual GPUs are this host's memory and cores.
std::optional<Diagnosis> examine_virtual_machine(const FailedTrial& given) {
  return given.trial.devices == Devices::virtual_gpu && !given.raised() ? examine_machine(given) : std::nullopt;
}

}  // namespace dpcheck::experiments
