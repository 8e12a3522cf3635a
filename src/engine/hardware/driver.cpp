#include "engine/hardware/driver.h"

#include <ATen/Context.h>
#include <fmt/format.h>

#include <array>
#include <filesystem>

#include "engine/devices/devices.h"

namespace dpcheck {
namespace {

// From cuda.h.
constexpr int kStubLibrary = 34, kNoDevice = 100;
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76, kComputeMode = 20, kExclusiveProcess = 3;

const VendorLibrary& cuda_driver() {
  static const VendorLibrary library("libcuda.so.1");
  return library;
}

DriverCard describe_card(int index) {
  int card = 0, major = 0, minor = 0, mode = 0;
  size_t bytes = 0;
  std::array<char, 256> name{};
  cuda_driver().call("cuDeviceGet", &card, index);
  cuda_driver().call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), card);
  cuda_driver().call("cuDeviceGetAttribute", &major, kCapabilityMajor, card);
  cuda_driver().call("cuDeviceGetAttribute", &minor, kCapabilityMinor, card);
  cuda_driver().call("cuDeviceTotalMem_v2", &bytes, card);
  cuda_driver().call("cuDeviceGetAttribute", &mode, kComputeMode, card);
  return {name.data(), major * 10 + minor, static_cast<int64_t>(bytes), mode == kExclusiveProcess, card_uuid(index)};
}

Driver driver_of_virtual_cards() {
  Driver driver{.cuda_version = 99000};
  for (int index = 0; index < static_cast<int>(at::getNumGPUs()); ++index) {
    const auto [name, state] = virtual_card(index);
    driver.cards.push_back({"virtual card", 80, int64_t{80} << 30U, state == "exclusive", name});
  }
  return driver;
}

}  // namespace

Driver ask_driver() {
  if (has_virtual_gpus()) return driver_of_virtual_cards();
  Driver driver;
  const int status = cuda_driver().call("cuInit", 0U);
  if (status == VendorLibrary::kAbsent || status == kStubLibrary) {
    if (std::filesystem::exists("/dev/nvidia0")) driver.error = "libcuda.so.1 is missing, or is the toolkit's stub";
    return driver;
  }
  cuda_driver().call("cuDriverGetVersion", &driver.cuda_version);
  if (status != 0 && status != kNoDevice) {
    const char* text = nullptr;
    cuda_driver().call("cuGetErrorString", status, &text);
    driver.error = fmt::format("error {}, {}", status, text != nullptr ? text : "unknown");
  }
  int count = 0;
  if (status == 0) cuda_driver().call("cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) driver.cards.push_back(describe_card(index));
  return driver;
}

std::string card_uuid(int index) {
  int card = 0;
  std::array<unsigned char, 16> bytes{};
  if (cuda_driver().call("cuDeviceGet", &card, index) != 0) return "";
  if (cuda_driver().call("cuDeviceGetUuid", bytes.data(), card) != 0) return "";
  std::string uuid = "GPU";
  for (size_t i = 0; i < bytes.size(); ++i)
    uuid += fmt::format("{}{:02x}", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
  return uuid;
}

CardMemoryNow current_card_memory() {
  size_t free = 0, total = 0;
  cuda_driver().call("cuMemGetInfo_v2", &free, &total);
  return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
}

}  // namespace dpcheck
