// Reading the view. file_changes.cpp changes it.
#include "os/fence/file_view.h"

#include <dirent.h>

#include <algorithm>
#include <memory>
#include <ranges>

namespace dpcheck {
namespace {

constexpr int kMostLinks = 40;

mode_t type_at(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0) return status.st_mode & S_IFMT;
  if (errno != ENOENT && errno != ENOTDIR) throw FileError(errno);
  return 0;
}

// The first part ends up last, where it is taken from.
void push_parts(const std::string& path, std::vector<std::string>& parts) {
  const auto before = std::ssize(parts);
  for (const std::filesystem::path& part : std::filesystem::path(path).relative_path()) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  std::reverse(parts.begin() + before, parts.end());
}

std::map<std::string, mode_t> entries_of(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir((folder + "/").c_str()), closedir);
  if (!stream) throw FileError(errno);
  std::map<std::string, mode_t> entries;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string name = static_cast<const char*>(entry->d_name);
    if (name == "." || name == "..") continue;
    entries[name] = entry->d_type != DT_UNKNOWN ? DTTOIF(entry->d_type) : type_at(std::filesystem::path(folder) / name);
  }
  return entries;
}

// A link in /proc may lead to a pipe, to a file without a name, or to where the user has sent the script's output.
bool is_for_the_kernel(const std::string& link, const std::string& target) {
  if (!is_within(link, "/proc")) return false;
  const bool is_output = link.ends_with("/fd/1") || link.ends_with("/fd/2");
  return is_output || target.ends_with(" (deleted)") ||
         (!target.starts_with('/') && target.find(':') != std::string::npos);
}

}  // namespace

FileView::FileView(FenceLayout layout) : layout_(std::move(layout)) {}

bool FileView::is_open(const std::string& path) const {
  const bool is_kernels = is_within(path, "/proc") || is_within(path, "/sys") ||
                          (is_within(path, "/dev") && !is_within(path, kSharedMemory));
  const auto holds = [&](const std::string& folder) { return is_within(path, folder); };
  return is_kernels || layout_.is_ours(path) || std::ranges::any_of(layout_.open, holds);
}

std::string FileView::written_path(std::string path) const {
  if (const size_t end = layout_.node_mark.empty() ? 0 : layout_.private_part(path))
    path.insert(end, layout_.node_mark);
  return is_within(path, kSharedMemory) ? layout_.written_in_memory() + path.substr(kSharedMemory.size())
                                        : layout_.written + path;
}

std::string FileView::real_path(const Place& place) const {
  // A folder keeps its identity when something is written into it: `rm -r` and shutil.rmtree check that.
  const bool is_copy = place.written != 0 && (!S_ISDIR(place.written) || !S_ISDIR(place.original));
  return is_copy ? written_path(place.path) : place.path.empty() ? "/" : place.path;
}

std::string FileView::seen_path(const std::string& real) const {
  const auto unmarked = [&](std::string path) {
    const std::string& mark = layout_.node_mark;
    const size_t end = mark.empty() ? 0 : layout_.private_part(path);
    return path.substr(0, end).ends_with(mark) ? path.erase(end - mark.size(), mark.size()) : path;
  };
  if (is_within(real, layout_.written))
    return real == layout_.written ? "/" : unmarked(real.substr(layout_.written.size()));
  const std::string memory = layout_.written_in_memory();
  return is_within(real, memory) ? unmarked(std::string(kSharedMemory) + real.substr(memory.size())) : real;
}

Place FileView::look_up(const Place& parent, const std::string& name) const {
  Place place{.path = parent.path + "/" + name, .diverted = parent.diverted};
  place.open = is_open(place.path);
  if (!place.open) {
    const bool is_root = place.path == kSharedMemory;
    const mode_t mark = parent.marked || is_root ? type_at(layout_.marks() + place.path) : 0;
    place.marked = S_ISDIR(mark);
    place.hidden = parent.hidden || S_ISREG(mark);
    if (parent.written != 0 || is_root) place.written = type_at(written_path(place.path));
  }
  if (!place.hidden) place.original = type_at(place.path);
  place.diverted = place.diverted || place.hidden || real_path(place) != place.path;
  return place;
}

Place FileView::resolve(const std::string& path, bool follow, pid_t thread) const {
  const std::string seen = seen_path(path);
  std::vector<Place> way{{.original = S_IFDIR, .written = S_IFDIR, .open = is_open("/"), .marked = true}};
  bool diverted = seen != path;
  std::vector<std::string> parts;
  push_parts(seen, parts);
  for (int links = 0; !parts.empty();) {
    std::string name = std::move(parts.back());
    parts.pop_back();
    if (!way.back().is_folder()) throw FileError(way.back().exists() ? ENOTDIR : ENOENT);
    if (name == "..") {
      if (way.size() > 1) way.pop_back();
      continue;
    }
    if (way.back().path == "/proc" && (name == "self" || name == "thread-self")) name = std::to_string(thread);
    Place place = look_up(way.back(), name);
    diverted = diverted || place.diverted;
    if (!S_ISLNK(place.type()) || (parts.empty() && !follow)) {
      way.push_back(std::move(place));
      continue;
    }
    if (++links > kMostLinks) throw FileError(ELOOP);
    const std::string target = std::filesystem::read_symlink(real_path(place));
    if (is_for_the_kernel(place.path, target)) {
      if (!parts.empty()) throw FileError(ENOENT);
      way.push_back(std::move(place));
      break;
    }
    if (target.starts_with('/')) way.resize(1);
    push_parts(seen_path(target), parts);
  }
  way.back().diverted = diverted;
  return way.back();
}

std::map<std::string, mode_t> FileView::list(const Place& folder) const {
  std::map<std::string, mode_t> entries;
  if (S_ISDIR(folder.original)) entries = entries_of(folder.path);
  if (folder.marked) {
    for (const auto& [name, type] : entries_of(layout_.marks() + folder.path)) {
      if (S_ISREG(type)) entries.erase(name);
    }
  }
  if (folder.written != 0) {
    const std::string written = written_path(folder.path);
    for (const auto& [name, type] : entries_of(written)) {
      const std::string path = folder.path + "/" + name;
      const std::string own = layout_.private_part(path) == path.size() ? name.substr(0, name.rfind(kNodeMark)) : name;
      if (written_path(folder.path + "/" + own) == std::filesystem::path(written) / name) entries[own] = type;
    }
  }
  return entries;
}

}  // namespace dpcheck
