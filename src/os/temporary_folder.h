#pragma once

#include <sys/types.h>

#include <filesystem>
#include <vector>

#include "os/descriptor.h"

namespace dpcheck {

// A private folder that goes with its object, or with this process, even if that is killed.
class TemporaryFolder {
 public:
  // Each of `if_empty` goes afterwards, unless it holds something else. Throws CannotCheck.
  explicit TemporaryFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path(),
                           std::vector<std::string> if_empty = {});
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
  Descriptor lifeline_;  // the remover starts its work when this closes
  pid_t remover_ = 0;
};

}  // namespace dpcheck
