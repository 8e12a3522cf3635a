// The files as a script sees them: what it has written, over the originals, less what it has removed.
#pragma once

#include <sys/stat.h>

#include <map>
#include <stdexcept>

#include "os/descriptor.h"
#include "os/fence/layout.h"

namespace dpcheck {

// The call fails as it would without the fence.
struct FileError : std::exception {
  explicit FileError(int error) : number(error) {}
  int number;
};

// The call would succeed without the fence, and cannot be diverted.
struct RefusedWrite : std::runtime_error {
  RefusedWrite(const std::string& path, const std::string& why);
};

struct Place {
  std::string path;     // as the script knows it, without links; empty for the root
  mode_t original = 0;  // the type of file in each layer, or 0
  mode_t written = 0;
  bool open = false;      // it is really changed
  bool hidden = false;    // the original was removed
  bool marked = false;    // something below it was
  bool diverted = false;  // the script's own words would lead the kernel elsewhere

  mode_t type() const { return written != 0 ? written : original; }
  bool exists() const { return type() != 0; }
  bool is_folder() const { return S_ISDIR(type()); }
};

class FileView {
 public:
  explicit FileView(FenceLayout layout);

  const FenceLayout& layout() const { return layout_; }

  // `path` is absolute. Only its last part may be missing. `thread` is what /proc/self means.
  Place resolve(const std::string& path, bool follow, pid_t thread = 0) const;

  // Where the kernel finds it, and the reverse.
  std::string real_path(const Place& place) const;
  std::string seen_path(const std::string& real) const;

  // By name, each entry's type.
  std::map<std::string, mode_t> list(const Place& folder) const;

  // These return the real path on which the script's own call can then do its work.
  std::string prepare_creation(const Place& place) const;
  std::string prepare_change(const Place& place, bool keep_content = true) const;
  std::string prepare_socket(const Place& place) const;

  void remove(const Place& place, bool as_folder) const;
  void rename(const Place& from, const Place& to, unsigned flags) const;

  // The original seems gone.
  void hide(const std::string& path) const;

  // Held from resolving a path to changing it, against the other ranks' tracers.
  Descriptor lock() const;

 private:
  bool is_open(const std::string& path) const;
  std::string written_path(std::string path) const;
  Place look_up(const Place& parent, const std::string& name) const;
  void require_writable_parent(const Place& place) const;
  void mirror_folder(const std::string& path) const;
  void exchange(const Place& one, const Place& other) const;
  void copy_tree(const Place& place) const;
  int64_t bytes_to_copy(const Place& place) const;

  FenceLayout layout_;
};

}  // namespace dpcheck
