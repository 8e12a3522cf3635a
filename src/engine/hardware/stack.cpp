// The driver, the libraries and the cards, against what this torch was built for.
#include <ATen/Version.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/devices/devices.h"
#include "engine/hardware/card_state.h"
#include "engine/hardware/cudnn_paths.h"
#include "engine/hardware/driver.h"
#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"

namespace dpcheck {
namespace {

// Every version or number that follows `key` in torch's account of its build.
std::vector<std::string> numbers_after(const std::string& build, const std::string& key) {
  std::vector<std::string> numbers;
  for (size_t at = build.find(key); at != std::string::npos; at = build.find(key, at)) {
    at += key.size();
    const std::string number = build.substr(at, build.find_first_not_of("0123456789.", at) - at);
    if (!number.empty()) numbers.push_back(number);
  }
  return numbers;
}

std::string build_setting(const std::string& build, const std::string& name) {
  const std::vector<std::string> values = numbers_after(build, " " + name + "=");
  return values.empty() ? "" : values.front();
}

std::pair<int, int> major_and_minor(const std::string& version) {
  const auto number_at = [&](size_t start) {
    return static_cast<int>(std::strtol(version.c_str() + start, nullptr, 10));
  };
  return {number_at(0), number_at(version.find('.') + 1)};
}

std::filesystem::path torch_library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&at::show_config), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

HardwareTest probe_versions(const std::string& build) {
  HardwareTest test{.name = "versions"};
  const std::string cudnn_built = build_setting(build, "CUDNN_VERSION");
  std::string cudnn = cudnn_built, nccl;
  if (void* version = dlsym(RTLD_DEFAULT, "cudnnGetVersion"))
    cudnn = cudnn_version_text(reinterpret_cast<size_t (*)()>(version)());
  if (void* version = dlsym(RTLD_DEFAULT, "ncclGetVersion")) {
    int number = 0;
    reinterpret_cast<int (*)(int*)>(version)(&number);
    nccl = fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  }
  const std::vector<std::pair<std::string, std::string>> versions{
      {"torch", torch_version()}, {"CUDA", build_setting(build, "CUDA_VERSION")}, {"cuDNN", cudnn}, {"NCCL", nccl}};
  for (const auto& [name, version] : versions) {
    test.facts[name] = version.empty() ? "none" : version;
    if (!version.empty()) test.detail += fmt::format("{}{} {}", test.detail.empty() ? "" : ", ", name, version);
  }
  // cuDNN promises only that a later minor version serves for an earlier one.
  const auto loaded = major_and_minor(cudnn), built = major_and_minor(cudnn_built);
  if (!cudnn_built.empty() && (loaded.first != built.first || loaded < built)) {
    return blame_stack(test, fmt::format("cuDNN {} is loaded, and torch was built with {}", cudnn, cudnn_built),
                       "install torch again in a fresh environment, so that it brings its own libraries");
  }
  return test;
}

HardwareTest probe_driver(const Driver& driver, const std::string& torch_cuda) {
  HardwareTest test{.name = "driver"};
  if (!driver.error.empty()) {
    return blame_stack(test, "NVIDIA's driver does not start: " + driver.error,
                       "make libcuda.so.1 the one of the running kernel module; after an update of the driver, reboot");
  }
  if (driver.cards.empty())
    return ended(test, HardwareTest::Status::skipped,
                 driver.cuda_version == 0 ? "no NVIDIA driver" : "no GPU is visible");
  const std::string supported = fmt::format("{}.{}", driver.cuda_version / 1000, driver.cuda_version % 1000 / 10);
  const std::string release = driver_release();
  test.facts["driver"] = fmt::format("{}{}for CUDA {}", release, release.empty() ? "" : " ", supported);
  const std::string fix = fmt::format("install a torch built for CUDA {} or older", supported);
  if (torch_cuda.empty()) return blame_stack(test, "there is a GPU, and this torch was built without CUDA", fix);
  if (driver.cuda_version / 1000 < major_and_minor(torch_cuda).first) {
    return blame_stack(test, fmt::format("the driver supports CUDA {}, and torch needs {}", supported, torch_cuda),
                       fix + ", or update the driver");
  }
  if (!at::hasCUDA())
    return blame_stack(test, "the driver sees a GPU, and torch does not", fix + ", or update the driver");
  return ended(test, HardwareTest::Status::ok, test.facts["driver"]);
}

// Machine code runs on later cards of its own major version, and PTX on all later cards.
HardwareTest probe_architecture(const DriverCard& card, int index, const std::string& build) {
  const HardwareTest test{
      .name = "architecture",
      .device = index,
      .facts = {{"name", card.name}, {"memory_bytes", std::to_string(card.memory_bytes)}, {"uuid", card.uuid}}};
  const std::vector<std::string> binaries = numbers_after(build, "code=sm_");
  const std::vector<std::string> portable = numbers_after(build, "code=compute_");
  const auto not_newer = [&](const std::string& code) { return std::stoi(code) <= card.capability; };
  const auto runs = [&](const std::string& code) {
    return not_newer(code) && std::stoi(code) / 10 == card.capability / 10;
  };
  const std::string what = fmt::format("{} is sm_{}", card.name, card.capability);
  if (binaries.empty() && portable.empty())
    return ended(test, HardwareTest::Status::warning, what + ", and torch does not say what it was built for");
  if (std::ranges::any_of(binaries, runs) || std::ranges::any_of(portable, not_newer))
    return ended(test, HardwareTest::Status::ok, what + ", which torch has kernels for");
  return blame_stack(test, fmt::format("{}, and torch has kernels only for sm_{}", what, fmt::join(binaries, ", sm_")),
                     fmt::format("install a torch built for sm_{}", card.capability));
}

}  // namespace

std::vector<HardwareTest> probe_stack(const Examine& request) {
  const std::string build = at::show_config();
  std::vector<HardwareTest> tests{probe_versions(build)};
  std::ranges::move(probe_cudnn_paths(torch_library_folder(), build_setting(build, "CUDNN_VERSION")),
                    std::back_inserter(tests));
  if (is_virtual(request)) return tests;
  const Driver driver = ask_driver();
  tests.push_back(probe_driver(driver, build_setting(build, "CUDA_VERSION")));
  if (tests.back().status != HardwareTest::Status::ok) return tests;
  for (int index = 0; index < std::ssize(driver.cards); ++index)
    tests.push_back(probe_architecture(driver.cards[index], index, build));
  return tests;
}

}  // namespace dpcheck
