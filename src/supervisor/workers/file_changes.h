// What a script has written and removed inside its fence, once it has ended.
#pragma once

#include "os/fence/layout.h"

namespace dpcheck {

struct WrittenFile {
  std::string path;
  std::string kept_at;  // where it went instead; empty if a cache has really gained it
};

struct FileChanges {
  std::vector<WrittenFile> written;
  std::vector<std::string> removed;  // as far as the script could tell
  std::string folder;                // that holds what was written
  int64_t bytes = 0;                 // in that folder
  int folders_replaced = 0;          // of earlier checks
};

struct Keeping {
  std::filesystem::path out;
  std::string name;
  std::filesystem::path working_folder;          // what lies in it keeps its relative path
  std::filesystem::file_time_type caches_until;  // later files are not a cache's
  std::filesystem::file_time_type
      replaces_before;  // a newer folder stays, such as one of a check that ran beside this one
};

// If there is something to keep, it takes the place of what earlier checks of the script kept, unless the user has
// touched that.
FileChanges keep_changes(const FenceLayout& layout, const Keeping& keeping);

// Files and links, in order.
std::vector<std::filesystem::path> files_below(const std::filesystem::path& root);

// Whether keep_changes() has made it, for the script `name` or for another.
bool is_folder_of_changes(const std::filesystem::path& path, const std::string& name);

}  // namespace dpcheck
