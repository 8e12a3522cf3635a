// Changing the view: an original is copied before its first change, and marked in place of its removal.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

#include "os/fence/file_view.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostCopiedBytes = int64_t{8} << 30U;

void require(int result) {
  if (result != 0) throw FileError(errno);
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

void require_small(const std::string& path, int64_t bytes) {
  if (bytes > kMostCopiedBytes) throw RefusedWrite(path, "it would have to be copied first, and is over 8 GiB");
}

// As far as the copy's file system and the user's rights allow.
void copy_attributes(const std::string& from, const std::string& to) {
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(std::max<ssize_t>(llistxattr(from.c_str(), names.data(), names.size()), 0));
  std::string value(XATTR_SIZE_MAX, '\0');
  for (size_t name = 0; name < names.size(); name = names.find('\0', name) + 1) {
    const ssize_t size = lgetxattr(from.c_str(), &names[name], value.data(), value.size());
    if (size >= 0) lsetxattr(to.c_str(), &names[name], value.data(), size, 0);
  }
}

// The copy appears whole or not at all, and with the original's time, which tells later whether it was changed.
void copy_entry(const std::string& from, const std::string& to, bool keep_content) {
  struct stat status{};
  require(lstat(from.c_str(), &status));
  if (keep_content) require_small(from, status.st_size);
  const std::string draft = parent_of(to) + "/.dpcheck-copy";
  try {
    if (S_ISLNK(status.st_mode)) {
      fs::copy_symlink(from, draft);
    } else if (S_ISREG(status.st_mode) && keep_content) {
      fs::copy_file(from, draft);
    } else {
      require(mknod(draft.c_str(), status.st_mode, status.st_rdev));
      require(chmod(draft.c_str(), status.st_mode & ALLPERMS));
    }
  } catch (const fs::filesystem_error& error) {
    fs::remove(draft);
    throw RefusedWrite(from, "it could not be copied first (" + error.code().message() + ")");
  }
  copy_attributes(from, draft);
  const std::array times{status.st_atim, status.st_mtim};
  if (keep_content) utimensat(AT_FDCWD, draft.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  fs::rename(draft, to);
}

}  // namespace

RefusedWrite::RefusedWrite(const std::string& path, const std::string& why)
    : std::runtime_error("the script's change to " + path + " was refused, since " + why +
                         ". If the script may really change it, use --allow-write " + path) {}

Descriptor FileView::lock() const {
  Descriptor folder(open(layout_.scratch.c_str(), O_RDONLY | O_CLOEXEC));
  require(TEMP_FAILURE_RETRY(flock(folder.get(), LOCK_EX)));
  return folder;
}

void FileView::hide(const std::string& path) const {
  const std::string mark = layout_.marks() + path;
  std::error_code hidden_with_its_folder;
  fs::create_directories(parent_of(mark), hidden_with_its_folder);
  if (hidden_with_its_folder == std::errc::not_a_directory) return;
  fs::remove_all(mark);
  require(mknod(mark.c_str(), S_IFREG | S_IRUSR, 0));
}

void FileView::require_writable_parent(const Place& place) const {
  require(access(real_path(resolve(parent_of(place.path), true)).c_str(), W_OK));
}

void FileView::mirror_folder(const std::string& path) const {
  const std::string mirror = written_path(path);
  if (path.empty() || path == kSharedMemory || fs::exists(mirror)) return;
  mirror_folder(parent_of(path));
  const auto mode = static_cast<mode_t>(fs::status(path).permissions());
  if (mkdir(mirror.c_str(), mode | S_IRWXU) != 0)
    throw RefusedWrite(path, "no place could be made for it (" + std::generic_category().message(errno) + ")");
}

std::string FileView::prepare_creation(const Place& place) const {
  if (place.exists()) throw FileError(EEXIST);
  if (place.open) {
    fs::create_directories(parent_of(place.path) + "/");  // the script may have made them in the view
    return place.path;
  }
  require_writable_parent(place);
  mirror_folder(parent_of(place.path));
  return written_path(place.path);
}

std::string FileView::prepare_change(const Place& place, bool keep_content) const {
  if (!place.exists()) throw FileError(ENOENT);
  if (place.open) return place.path;
  if (place.written == 0) {
    mirror_folder(place.is_folder() ? place.path : parent_of(place.path));
    if (!place.is_folder()) copy_entry(place.path, written_path(place.path), keep_content);
  }
  return written_path(place.path);
}

// A socket's path has room for 107 bytes, so it lies in the scratch folder, and a link in the view leads there.
std::string FileView::prepare_socket(const Place& place) const {
  static int count = 0;
  if (place.exists()) throw FileError(EADDRINUSE);
  std::string link = prepare_creation(place);
  if (place.open) return link;
  std::string socket = layout_.scratch + "/socket-" + std::to_string(getpid()) + "-" + std::to_string(++count);
  fs::create_symlink(socket, link);
  return socket;
}

void FileView::remove(const Place& place, bool as_folder) const {
  if (!place.exists()) throw FileError(ENOENT);
  if (place.is_folder() != as_folder) throw FileError(as_folder ? ENOTDIR : EISDIR);
  if (place.open) return require(std::remove(place.path.c_str()));
  if (as_folder && !list(place).empty()) throw FileError(ENOTEMPTY);
  require_writable_parent(place);
  if (place.original != 0) hide(place.path);
  if (place.written != 0) fs::remove(written_path(place.path));
}

int64_t FileView::bytes_to_copy(const Place& place) const {
  if (!place.is_folder())
    return place.written == 0 && S_ISREG(place.original) ? static_cast<int64_t>(fs::file_size(place.path)) : 0;
  int64_t bytes = 0;
  for (const auto& [name, type] : list(place)) {
    if (bytes <= kMostCopiedBytes) bytes += bytes_to_copy(look_up(place, name));
  }
  return bytes;
}

void FileView::copy_tree(const Place& place) const {
  if (place.open) throw RefusedWrite(parent_of(place.path), "it is moved, and only a part of it may be changed");
  prepare_change(place);
  if (!place.is_folder()) return;
  for (const auto& [name, type] : list(place)) copy_tree(look_up(place, name));
}

void FileView::exchange(const Place& one, const Place& other) const {
  if (!other.exists()) throw FileError(ENOENT);
  if (one.path == other.path) return;
  if (is_within(one.path, other.path) || is_within(other.path, one.path)) throw FileError(EINVAL);
  std::vector<std::string> real;
  for (const Place& place : {one, other}) {
    require_writable_parent(place);
    if (!place.open) {
      require_small(place.path, bytes_to_copy(place));
      copy_tree(place);
    }
    real.push_back(place.open ? place.path : written_path(place.path));
  }
  require(renameat2(AT_FDCWD, real[0].c_str(), AT_FDCWD, real[1].c_str(), RENAME_EXCHANGE));
  for (const Place& place : {one, other}) {
    if (!place.open && place.original != 0) hide(place.path);
  }
}

void FileView::rename(const Place& from, const Place& to, unsigned flags) const {
  if (!from.exists()) throw FileError(ENOENT);
  if (flags == RENAME_EXCHANGE) return exchange(from, to);
  if ((flags & ~unsigned{RENAME_NOREPLACE}) != 0) throw FileError(EINVAL);
  if (to.exists() && flags != 0) throw FileError(EEXIST);
  if (from.path == to.path) return;
  if (is_within(to.path, from.path)) throw FileError(EINVAL);
  if (to.exists() && to.is_folder() != from.is_folder()) throw FileError(to.is_folder() ? EISDIR : ENOTDIR);
  if (to.is_folder() && !list(to).empty()) throw FileError(ENOTEMPTY);
  require_writable_parent(from);
  const std::string target = prepare_creation({.path = to.path, .open = to.open});
  if (!from.open) {
    require_small(from.path, bytes_to_copy(from));
    copy_tree(from);
  }
  const std::string source = from.open ? from.path : written_path(from.path);
  if (std::rename(source.c_str(), target.c_str()) != 0) {
    if (errno != EXDEV) throw FileError(errno);
    // The two may lie on one file system as the script sees them, and then it expects no such error.
    fs::copy(source, target,
             fs::copy_options::recursive | fs::copy_options::copy_symlinks | fs::copy_options::overwrite_existing);
    fs::remove_all(source);
  }
  if (!to.open && S_ISDIR(to.original)) hide(to.path);
  if (!from.open && from.original != 0) hide(from.path);
}

}  // namespace dpcheck
