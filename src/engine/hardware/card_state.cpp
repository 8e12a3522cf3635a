#include "engine/hardware/card_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "engine/hardware/driver.h"
#include "engine/hardware/outcomes.h"

namespace dpcheck {
namespace {

// From nvml.h.
constexpr int kCorrected = 0, kUncorrected = 1, kSinceDriverLoad = 0, kInsufficientSize = 7;
constexpr uint64_t kHardwareSlowdown = 0x8, kSoftwareThermal = 0x20, kHardwareThermal = 0x40, kPowerBrake = 0x80;

const VendorLibrary& nvml() {
  static const VendorLibrary library("libnvidia-ml.so.1");
  [[maybe_unused]] static const int started = library.call("nvmlInit_v2");
  return library;
}

template <class... Arguments>
std::optional<uint64_t> read_counter(const char* function, Arguments... arguments) {
  uint64_t value = 0;
  return nvml().call(function, arguments..., &value) == 0 ? std::optional(value) : std::nullopt;
}

void read_retirements(void* card, CardState& state) {
  unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
  if (nvml().call("nvmlDeviceGetRemappedRows", card, &corrected, &uncorrected, &pending, &failed) == 0) {
    state.retired = corrected + uncorrected;
  } else if (nvml().call("nvmlDeviceGetRetiredPagesPendingStatus", card, &pending) == 0) {
    for (const int cause : {kCorrected, kUncorrected}) {
      unsigned count = 0;
      uint64_t no_room = 0;
      const int status = nvml().call("nvmlDeviceGetRetiredPages", card, cause, &count, &no_room);
      if (status == 0 || status == kInsufficientSize) state.retired = state.retired.value_or(0) + count;
    }
  }
  state.retirement_pending = pending != 0;
  state.retirement_failed = failed != 0;
}

}  // namespace

CardState read_card_state(const std::string& uuid) {
  CardState state;
  void* card = nullptr;
  if (nvml().call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &card) != 0) return state;
  state.corrected_errors = read_counter("nvmlDeviceGetTotalEccErrors", card, kCorrected, kSinceDriverLoad);
  state.uncorrected_errors = read_counter("nvmlDeviceGetTotalEccErrors", card, kUncorrected, kSinceDriverLoad);
  state.throttling = read_counter("nvmlDeviceGetCurrentClocksThrottleReasons", card);
  read_retirements(card, state);
  return state;
}

HardwareTest judge_card_state(const CardState& state, int device) {
  const HardwareTest test{.name = "NVML", .device = device};
  const uint64_t throttling = state.throttling.value_or(0);
  std::vector<std::string> faults, worries, sound, untold;
  if (state.uncorrected_errors > 0U)
    faults.push_back(fmt::format("uncorrected ECC errors: {}", *state.uncorrected_errors));
  if (state.retirement_failed) faults.emplace_back("bad memory could not be retired");
  if (state.retirement_pending) faults.emplace_back("bad memory stays in use until the GPU is reset");
  if ((throttling & kHardwareThermal) != 0) faults.emplace_back("the hardware slows down because it overheats");
  if ((throttling & kPowerBrake) != 0) faults.emplace_back("the power supply has pulled the brake");
  if (state.corrected_errors > 0U) worries.push_back(fmt::format("corrected ECC errors: {}", *state.corrected_errors));
  if (state.retired > 0U) worries.push_back(fmt::format("retired pages or rows: {}", *state.retired));
  if ((throttling & (kSoftwareThermal | kHardwareSlowdown)) != 0) worries.emplace_back("slowed down by heat or power");
  if (!faults.empty()) return blame_device(test, fmt::format("{}", fmt::join(faults, "; ")));
  if (!worries.empty()) return ended(test, HardwareTest::Status::warning, fmt::format("{}", fmt::join(worries, "; ")));

  (state.uncorrected_errors ? sound : untold).emplace_back("ECC errors");
  (state.retired ? sound : untold).emplace_back("retired memory");
  (state.throttling ? sound : untold).emplace_back("harmful throttling");
  if (sound.empty())
    return ended(test, HardwareTest::Status::skipped, "NVML is missing, or tells nothing of this card");
  return ended(test, HardwareTest::Status::ok,
               fmt::format("no {}{}{}", fmt::join(sound, ", no "), untold.empty() ? "" : "; the card does not report ",
                           fmt::join(untold, " or ")));
}

std::string driver_release() {
  std::array<char, 96> release{};
  nvml().call("nvmlSystemGetDriverVersion", release.data(), static_cast<unsigned>(release.size() - 1));
  return release.data();
}

}  // namespace dpcheck
