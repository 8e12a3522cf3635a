// What a script had written inside the fence at some moment, kept aside while other runs use the fence.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "os/fence/layout.h"
#include "os/temporary_folder.h"

namespace dpcheck {

class FenceFiles {
 public:
  struct Entry {
    std::filesystem::file_type type = std::filesystem::file_type::none;
    uintmax_t size = 0;
    std::filesystem::file_time_type changed;
    std::optional<std::string> content;  // of a small file
  };
  using Listing = std::map<std::filesystem::path, Entry>;

  // Processes may be writing meanwhile.
  static Listing list(const FenceLayout& layout);

  // `beside` is a folder on the file system of `layout.written`.
  FenceFiles(const FenceLayout& layout, const std::filesystem::path& beside, Listing listing);

  // Undoes what has changed since the listing, and moves the rest out of the fence. False if it cannot be undone.
  bool set_aside() const;
  // In place of whatever the fence holds.
  void put_back() const;

 private:
  FenceLayout layout_;
  Listing listing_;
  TemporaryFolder in_memory_;
  TemporaryFolder on_disk_;
  std::array<std::pair<std::filesystem::path, std::filesystem::path>, 3> places_;  // inside, and aside
};

// Whatever rights a script has given to the folders in it.
void empty_folder(const std::filesystem::path& folder);

}  // namespace dpcheck
