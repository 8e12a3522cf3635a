#include "supervisor/workers/fence_files.h"

#include <fstream>
#include <ranges>
#include <thread>

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostCopiedBytes = uintmax_t{64} << 20U;

FenceFiles::Listing entries_of(const FenceLayout& layout) {
  FenceFiles::Listing listing;
  std::error_code has_gone;
  for (const std::string& layer : {layout.marks(), layout.written_in_memory(), layout.written}) {
    for (fs::recursive_directory_iterator entry(layer, has_gone), end; entry != end; entry.increment(has_gone)) {
      FenceFiles::Entry one{entry->symlink_status(has_gone).type()};
      if (one.type == fs::file_type::regular)
        std::tie(one.size, one.changed) = std::pair(entry->file_size(has_gone), entry->last_write_time(has_gone));
      // These go when their process ends.
      const bool is_lock = layer == layout.written_in_memory() && entry->path().filename().string().starts_with("sem.");
      if (!is_lock && one.type != fs::file_type::socket) listing[entry->path()] = one;
    }
  }
  return listing;
}

// In place, since the snapshot may hold it open.
bool restore(const fs::path& path, const FenceFiles::Entry& entry) {
  if (entry.type == fs::file_type::directory) return fs::create_directory(path);
  if (!entry.content || !(std::ofstream(path, std::ios::binary) << *entry.content << std::flush)) return false;
  fs::last_write_time(path, entry.changed);
  return true;
}

void move_entries(const fs::path& from, const fs::path& to) {
  fs::create_directory(to);
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(from), {}))
    fs::rename(entry, to / entry.filename());
}

}  // namespace

void empty_folder(const fs::path& folder) {
  for (int tries = 1;; ++tries) {
    try {
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
        if (!entry.is_symlink() && entry.is_directory())
          fs::permissions(entry, fs::perms::owner_all, fs::perm_options::add);
      }
      for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(folder), {})) fs::remove_all(entry);
      return;
    } catch (const fs::filesystem_error& error) {
      // A daemon of the last run, such as Open MPI's, may still be removing its own files.
      const bool is_race =
          error.code() == std::errc::no_such_file_or_directory || error.code() == std::errc::directory_not_empty;
      if (!is_race || tries == 20) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
}

FenceFiles::Listing FenceFiles::list(const FenceLayout& layout) {
  Listing listing = entries_of(layout);
  uintmax_t room = kMostCopiedBytes;
  for (auto& [path, entry] : listing) {
    if (entry.type != fs::file_type::regular || entry.size > room / 2) continue;
    room -= entry.size;
    if (std::ifstream file(path, std::ios::binary); file)
      entry.content.emplace(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    if (entry.content) entry.size = entry.content->size();
  }
  return listing;
}

FenceFiles::FenceFiles(const FenceLayout& layout, const fs::path& beside, Listing listing)
    : layout_(layout),
      listing_(std::move(listing)),
      in_memory_(layout.scratch),
      on_disk_(beside),
      places_{{{layout.marks(), in_memory_ / "marks"},
               {layout.written_in_memory(), in_memory_ / "memory"},
               {layout.written, on_disk_.path()}}} {}

bool FenceFiles::set_aside() const {
  try {
    Listing now = entries_of(layout_);
    const auto is_new = [&](const auto& one) {
      return !listing_.contains(one.first) || listing_.at(one.first).type != one.second.type;
    };
    for (const auto& [path, entry] : now | std::views::reverse | std::views::filter(is_new)) fs::remove_all(path);
    for (const auto& [path, entry] : listing_) {
      const Entry& found = now[path];
      if (std::tie(found.type, found.size, found.changed) != std::tie(entry.type, entry.size, entry.changed) &&
          !restore(path, entry))
        return false;
    }
    for (const auto& [inside, aside] : places_) move_entries(inside, aside);
    return true;
  } catch (const fs::filesystem_error&) {
    return false;  // the script has taken away its rights to a folder
  }
}

void FenceFiles::put_back() const {
  for (const auto& [inside, aside] : places_) {
    empty_folder(inside);
    move_entries(aside, inside);
  }
}

}  // namespace dpcheck
