#include "supervisor/workers/file_changes.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>
#include <set>

#include "protocol/request.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSeal = ".dpcheck-seal";

// NAME-files, NAME-files-2 and so on.
bool is_named_for(const fs::path& folder, const std::string& name) {
  const std::string own = folder.filename();
  return own.starts_with(name) && std::regex_match(own.substr(name.size()), std::regex(R"(-files(-\d+)?)"));
}

// It changes with any file's name, content, attributes or number of links.
std::string describe_tree(const fs::path& folder) {
  std::string text = folder.filename();
  for (const fs::path& path : std::set<fs::path>(fs::recursive_directory_iterator(folder), {})) {
    struct stat status{};
    if (path == folder / kSeal || lstat(path.c_str(), &status) != 0) continue;
    text += fmt::format("\n{} {}.{} {}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
                        path.lexically_relative(folder).string());
  }
  return text;
}

bool is_untouched(const fs::path& folder, fs::file_time_type before) try {
  std::ifstream seal(folder / kSeal);
  return !fs::is_symlink(folder) && seal && fs::last_write_time(folder / kSeal) < before &&
         std::string(std::istreambuf_iterator<char>(seal), {}) == describe_tree(folder);
} catch (const fs::filesystem_error&) {
  return false;  // someone has changed its rights, or another check is removing it
}

// A folder that holds the user's work is no cache, whatever a variable says.
std::vector<std::string> cache_folders(const fs::path& working_folder) {
  std::vector<std::string> folders;
  const auto add = [&](const char* variable, const char* below) {
    const char* value = std::getenv(variable);
    std::error_code unreadable;
    if (value != nullptr && *value != '\0')
      folders.push_back(fs::weakly_canonical(working_folder / value / below / "_", unreadable).parent_path());
  };
  for (const char* variable :
       {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME",
        "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "PYTHONPYCACHEPREFIX"})
    add(variable, "");
  for (const char* below : {".cache", ".triton", ".nv"}) add("HOME", below);
  std::erase_if(
      folders, [&](const std::string& folder) { return folder.empty() || is_within(working_folder.string(), folder); });
  return folders;
}

// It was opened for writing, as SQLite and memory maps do, and then only read; or it is a lock.
bool is_unchanged(const std::string& copy, const std::string& original) {
  struct stat ours{};
  struct stat theirs{};
  if (lstat(copy.c_str(), &ours) != 0 || lstat(original.c_str(), &theirs) != 0) return false;
  const bool same_time = ours.st_mtim.tv_sec == theirs.st_mtim.tv_sec && ours.st_mtim.tv_nsec == theirs.st_mtim.tv_nsec;
  return ours.st_size == theirs.st_size && ours.st_mode == theirs.st_mode && (same_time || ours.st_size == 0);
}

// Never over another file. Across file systems it is copied first, so that it appears whole.
bool move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_directories(to.parent_path(), error);
  if (error || fs::exists(fs::symlink_status(to, error))) return false;
  if (fs::rename(from, to, error); !error) return true;
  const fs::path draft = fmt::format("{}.{}.part", to.string(), getpid());
  if (fs::copy(from, draft, fs::copy_options::copy_symlinks, error); !error) fs::rename(draft, to, error);
  const bool moved = !error;
  fs::remove(draft, error);
  return moved;
}

class ChangeSorter {
 public:
  ChangeSorter(const FenceLayout& layout, const Keeping& keeping)
      : layout_(layout), keeping_(keeping), caches_(cache_folders(keeping.working_folder)) {}

  bool is_for_cache(const fs::path& copy) const {
    std::error_code is_link_to_nothing;
    const fs::file_time_type written = fs::last_write_time(copy, is_link_to_nothing);
    return written < keeping_.caches_until && keeping_.caches_until != fs::file_time_type::min();
  }

  void keep(const fs::path& copy, const fs::path& path) {
    if (is_plumbing(copy, path) || is_unchanged(copy, path)) return;
    if (path.parent_path().filename() == "__pycache__" && path.extension() == ".pyc") {
      if (is_for_cache(copy) && fs::exists(path.parent_path().parent_path())) move_file(copy, path);
    } else if (is_for_cache(copy) && is_cached(path) && move_file(copy, path)) {
      changes_.written.push_back({path, ""});
    } else {
      const bool is_local = is_within(path.string(), keeping_.working_folder.string());
      const fs::path kept =
          folder() / (is_local ? path.lexically_relative(keeping_.working_folder) : "@outside" / path.relative_path());
      if (!move_file(copy, kept))
        throw CannotCheck(fmt::format("the script's {} could not be kept at {}", path.string(), kept.string()));
      changes_.written.push_back({path, kept});
      if (!fs::is_symlink(kept)) changes_.bytes += static_cast<int64_t>(fs::file_size(kept));
    }
  }

  void note_removal(const fs::path& path) {
    const bool is_ours = path == layout_.scratch || path == keeping_.out ||
                         path == fs::path(layout_.written).parent_path() ||
                         (path.parent_path() == keeping_.out && is_folder_of_changes(path, keeping_.name));
    if (!is_ours && !(is_cached(path) && path.extension() == ".lock")) changes_.removed.push_back(path);
  }

  const FileChanges& changes() const { return changes_; }

 private:
  bool is_cached(const fs::path& path) const {
    return std::ranges::any_of(caches_, [&](const std::string& cache) { return is_within(path.string(), cache); });
  }

  // Sockets, semaphores and shared segments, which a killed process had no time to remove.
  bool is_plumbing(const fs::path& copy, const fs::path& path) const {
    static const std::regex segment(R"((sem\.|torch_|nccl-|cuda\.shm|__KMP_|psm_).*)");
    return (fs::is_symlink(copy) && is_within(fs::read_symlink(copy).string(), layout_.scratch)) ||
           (path.parent_path() == kSharedMemory && std::regex_match(path.filename().string(), segment));
  }

  void remove_earlier_folders() {
    for (const fs::path& earlier : std::vector<fs::path>(fs::directory_iterator(keeping_.out), {})) {
      if (!is_named_for(earlier, keeping_.name) || !is_untouched(earlier, keeping_.replaces_before)) continue;
      std::error_code stays;
      fs::remove_all(earlier, stays);
      changes_.folders_replaced += stays ? 0 : 1;
    }
  }

  fs::path folder() {
    if (changes_.folder.empty()) remove_earlier_folders();
    for (int number = 1; changes_.folder.empty(); ++number) {
      const fs::path place = keeping_.out / (keeping_.name + "-files" + (number > 1 ? fmt::format("-{}", number) : ""));
      if (!fs::exists(fs::symlink_status(place)) && fs::create_directory(place)) changes_.folder = place;
    }
    return changes_.folder;
  }

  const FenceLayout& layout_;
  const Keeping& keeping_;
  std::vector<std::string> caches_;
  FileChanges changes_;
};

}  // namespace

// A script may have taken away its own rights to a folder.
std::vector<fs::path> files_below(const fs::path& root) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_symlink() || entry.is_regular_file()) {
      files.push_back(entry.path());
    } else if (entry.is_directory()) {
      fs::permissions(entry.path(), fs::perms::owner_all, fs::perm_options::add);
    }
  }
  std::ranges::sort(files);
  return files;
}

bool is_folder_of_changes(const fs::path& path, const std::string& name) {
  std::error_code unreadable;
  return is_named_for(path, name) || fs::exists(path / kSeal, unreadable);
}

FileChanges keep_changes(const FenceLayout& layout, const Keeping& keeping) {
  ChangeSorter sorter(layout, keeping);
  for (const fs::path& mark : files_below(layout.marks()))
    sorter.note_removal("/" / mark.lexically_relative(layout.marks()));
  for (const auto& [root, seen] :
       {std::pair<fs::path, fs::path>(layout.written, "/"), {layout.written_in_memory(), kSharedMemory}}) {
    for (const fs::path& copy : files_below(root)) sorter.keep(copy, seen / copy.lexically_relative(root));
  }
  FileChanges changes = sorter.changes();
  if (!changes.folder.empty()) std::ofstream(fs::path(changes.folder) / kSeal) << describe_tree(changes.folder);
  std::erase_if(changes.removed, [&](const std::string& path) {
    return std::ranges::count(changes.written, path, &WrittenFile::path) > 0;
  });
  return changes;
}

}  // namespace dpcheck
