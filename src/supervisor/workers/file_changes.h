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
};

struct Keeping {
  std::filesystem::path out;
  std::string name;
  std::filesystem::path working_folder;  // what lies in it keeps its relative path
  bool fill_caches = false;
};

FileChanges keep_changes(const FenceLayout& layout, const Keeping& keeping);

// Whether it has the name that keep_changes() gives: NAME-files, NAME-files-2 and so on.
bool is_folder_of_changes(const std::filesystem::path& path);

}  // namespace dpcheck
