// Answers getdents64 for a folder that the script sees otherwise than the kernel does.
#pragma once

#include <memory>

#include "os/fence/file_view.h"
#include "os/fence/tracee.h"

namespace dpcheck {

// A listing takes several calls. Each becomes a seek, which leaves a bookmark in the open file for the next.
class Listings {
 public:
  void answer(Tracee& tracee, const FileView& view, bool starts_python);

 private:
  struct Bookmark {
    std::string folder;
    std::shared_ptr<const std::vector<std::pair<std::string, mode_t>>> entries;
    size_t next = 0;
  };

  // File systems take any position below 2^31, and seldom give one of these themselves.
  static constexpr int64_t kEnd = 0x7D000000;

  std::map<int64_t, Bookmark> bookmarks_;
  int64_t last_position_ = kEnd;
};

}  // namespace dpcheck
