// A failure that no change to the model explains may be the machine's.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/hardware/doctor.h"
#include "supervisor/hardware/machine.h"

namespace dpcheck {

const Code kFaultyDevice({.name = "faulty-device", .place = 310, .text = R"entry(
A GPU computes wrong results.

The same operation gave different results on one GPU, or results far from the CPU's; or its memory did not keep a
pattern; or the card itself reports uncorrected ECC errors, bad memory still in use, or an emergency slowdown.

Leave the GPU out with `CUDA_VISIBLE_DEVICES`. Check its cooling, power and clocks, and look for Xid errors in `dmesg`.
`dpcheck doctor --soak 10m` tells whether a repair has helped.
)entry"});

const Code kFaultyLink({.name = "faulty-link", .place = 320, .text = R"entry(
Data is damaged on its way to or from a GPU.

Both ends pass their own checks, but a copy or a collective between them arrives changed. The other end is a second GPU,
or the host if copies to other GPUs arrive whole.

Reseat the cards, risers and bridges, and check the IOMMU and PCIe ACS settings. Between GPUs, `NCCL_P2P_DISABLE=1`
makes DDP avoid the direct path. `dpcheck doctor` tests every pair.
)entry"});

const Code kFaultyHostMemory({.name = "faulty-host-memory", .place = 330, .text = R"entry(
The host's memory does not keep what is written to it.

A pattern changed in ordinary or pinned memory, or copies through the host are damaged whichever GPU they go to.
`dpcheck doctor` covers only part of the memory, and says how much.

Turn off any overclocking of the memory, run memtest86+, and replace the module that fails.
)entry"});

const Code kStackMismatch({.name = "stack-mismatch", .place = 340, .text = R"entry(
The card, the driver and the libraries do not suit each other.

The driver is older than torch's CUDA, torch has no kernels for the card, a cuDNN other than torch's own is on
`LD_LIBRARY_PATH` or `LD_PRELOAD`, or the hosts of one job have different versions.

Install a torch that suits the card and the driver, take other copies of cuDNN off the library path, and give every host
the same environment. `dpcheck doctor` lists the versions.
)entry"});

namespace {

std::optional<Diagnosis> blame_first_failure(const std::vector<HardwareTest>& tests) {
  const std::optional<Finding> fault = first_fault(tests);
  return fault ? std::optional(Diagnosis{{*fault}}) : std::nullopt;
}

std::optional<Diagnosis> examine_trial_links(const FailedTrial& given) {
  const Trial& trial = given.trial;
  if (trial.gpus < 2 || trial.wrapping == Wrapping::whole) return std::nullopt;
  given.runner().release_exclusive_gpus();
  std::vector<HardwareTest> tests =
      examine_links(given.runner().cluster(), trial.devices, trial.gpus, given.on_ranks());
  for (HardwareTest& test : tests) {
    if (test.fault != HardwareTest::Fault::hang) continue;
    test.fault = HardwareTest::Fault::link;
    test.detail = fmt::format("plain {} do not finish either: {}", test.name, test.detail);
  }
  return blame_first_failure(tests);
}

std::optional<Diagnosis> examine_machine(const FailedTrial& given) {
  given.runner().release_exclusive_gpus();
  std::set<int> examined;
  for (int place = 0; place < given.trial.gpus; ++place) {
    const int device = device_index(given.trial.devices, place, given.runner().gpus_present());
    if (!examined.insert(device).second) continue;
    if (auto blamed = blame_first_failure(examine_quickly(given.runner().cluster(), given.trial.devices, device)))
      return blamed;
  }
  return examine_trial_links(given);
}

std::optional<Diagnosis> examine_after_hang(const FailedTrial& given) {
  return is_real(given.trial.devices) && given.raised(Failure::Kind::hang) ? examine_trial_links(given) : std::nullopt;
}

// A failure stays on real GPUs only if virtual ones do not show it. Turning cuDNN off would hide a broken card.
std::optional<Diagnosis> examine_real_machine(const FailedTrial& given) {
  return is_real(given.trial.devices) && !given.is_script() ? examine_machine(given) : std::nullopt;
}

// Virtual GPUs are this host's memory and cores. A script is seldom tried on them, so its real ones come as late.
std::optional<Diagnosis> examine_machine_at_last(const FailedTrial& given) {
  const bool is_due =
      given.is_script() ? is_real(given.trial.devices) : given.trial.devices == Devices::virtual_gpu && !given.raised();
  return is_due ? examine_machine(given) : std::nullopt;
}

}  // namespace

std::optional<Finding> first_fault(const std::vector<HardwareTest>& tests) {
  const auto failed = std::ranges::find(tests, HardwareTest::Status::failed, &HardwareTest::status);
  if (failed == tests.end()) return std::nullopt;
  return Finding{.code = code_of(failed->fault),
                 .message = failed->detail,
                 .subject = failed->name,
                 .evidence = {"this check runs no code of yours; `dpcheck doctor` makes it in full"},
                 .fix = failed->fix,
                 .replica = failed->device};
}

std::string code_of(HardwareTest::Fault fault) {
  using enum HardwareTest::Fault;
  static const std::map<HardwareTest::Fault, const Code*> codes{
      {device, &kFaultyDevice}, {link, &kFaultyLink}, {host_memory, &kFaultyHostMemory},
      {stack, &kStackMismatch}, {hang, &kHang},       {crash, &kCrash}};
  return fault == none ? "" : codes.at(fault)->name();
}

const Experiment kExamineAfterHangExperiment(Stage::seen, 5, examine_after_hang);
const Experiment kExamineRealMachineExperiment(Stage::obscure_error, 20, examine_real_machine);
const Experiment kExamineMachineAtLastExperiment(Stage::elimination, 30, examine_machine_at_last);

}  // namespace dpcheck
