#include "os/fence/landlock.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"

namespace dpcheck {
namespace {

// <linux/landlock.h> is missing from the systems that most clusters build on, and its values never change.
constexpr long kCreateRules = 444;
constexpr long kAddRule = 445;
constexpr long kRestrict = 446;
constexpr int kAskVersion = 1;
constexpr int kPathRule = 1;
constexpr uint64_t kWriteFile = 1U << 1U;
constexpr uint64_t kRemoveAndMake = 0x1FF0;
constexpr uint64_t kMoveBetweenFolders = 1U << 13U;
constexpr uint64_t kTruncate = 1U << 14U;

struct __attribute__((packed)) PathRule {
  uint64_t allowed;
  int32_t descriptor;
};

}  // namespace

void refuse_other_writes(const FenceLayout& layout) {
  namespace fs = std::filesystem;
  const long version = syscall(kCreateRules, nullptr, 0, kAskVersion);
  if (version < 2) return;
  const uint64_t writing = kWriteFile | (version >= 3 ? kTruncate : 0);
  const uint64_t everything = writing | kRemoveAndMake | kMoveBetweenFolders;
  const Descriptor rules(static_cast<int>(syscall(kCreateRules, &everything, sizeof everything, 0)));
  const auto allow = [&](const fs::path& path, uint64_t what) {
    const Descriptor opened(open(path.c_str(), O_PATH | O_CLOEXEC));
    const PathRule rule{what, opened.get()};
    syscall(kAddRule, rules.get(), kPathRule, &rule, 0);
  };
  // CUDA names its threads through /proc.
  for (const char* path : {"/dev", "/proc", "/proc/self/fd/1", "/proc/self/fd/2"}) allow(path, writing);
  allow(layout.scratch, everything);
  allow(layout.written, everything);
  for (const std::string& folder : layout.own) allow(folder, everything);
  for (fs::path path : layout.open) {
    // The right to make or replace a file belongs to its folder. The tracer still guards its neighbours.
    do path = path.parent_path();
    while (!fs::is_directory(path));
    allow(path, everything);
  }
  if (syscall(kRestrict, rules.get(), 0) != 0) throw_system_error("restricting the script's writes");
}

}  // namespace dpcheck
