#include "supervisor/workers/fence_files.h"

#include <ranges>

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

void move_entries(const fs::path& from, const fs::path& to) {
  fs::create_directory(to);
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(from), {}))
    fs::rename(entry, to / entry.filename());
}

}  // namespace

void empty_folder(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_symlink() && entry.is_directory())
      fs::permissions(entry, fs::perms::owner_all, fs::perm_options::add);
  }
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(folder), {})) fs::remove_all(entry);
}

FenceFiles::Listing FenceFiles::list(const FenceLayout& layout) {
  Listing listing;
  std::error_code has_gone;
  for (const std::string& layer : {layout.marks(), layout.written_in_memory(), layout.written}) {
    for (fs::recursive_directory_iterator entry(layer, has_gone), end; entry != end; entry.increment(has_gone))
      listing[entry->path()] = entry->symlink_status(has_gone).type();
  }
  // Semaphores and shared tensors go when their process ends, and a fork has its own mapping of them.
  std::erase_if(listing, [&](const auto& one) {
    return one.first.filename().string().starts_with("sem.") &&
           is_within(one.first.string(), layout.written_in_memory());
  });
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
    const Listing now = list(layout_);
    for (const auto& [path, type] : now | std::views::reverse) {
      if (!listing_.contains(path)) fs::remove_all(path);
    }
    for (const auto& [inside, aside] : places_) move_entries(inside, aside);
    return std::ranges::includes(now, listing_);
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
