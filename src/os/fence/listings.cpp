#include "os/fence/listings.h"

#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "os/fence/python_start.h"

namespace dpcheck {
namespace {

std::string directory_record(const std::string& name, mode_t type) {
  constexpr size_t kHeader = offsetof(dirent64, d_name);
  std::string record((kHeader + name.size() + 8) / 8 * 8, '\0');
  const dirent64 header{
      .d_ino = 1, .d_reclen = static_cast<uint16_t>(record.size()), .d_type = static_cast<unsigned char>(IFTODT(type))};
  std::memcpy(record.data(), &header, kHeader);
  return record.replace(kHeader, name.size(), name);
}

}  // namespace

void Listings::answer(Tracee& tracee, const FileView& view, bool starts_python) {
  const int descriptor = static_cast<int>(tracee.argument(0));
  const Place folder = view.resolve(tracee.path_of(descriptor), false, tracee.thread());
  const bool gets_start = starts_python && is_site_folder(folder.path);
  if (!folder.is_folder() || (folder.written == 0 && !folder.marked && !gets_start)) return;

  const int64_t position = tracee.position_of(descriptor);
  if (position == kEnd) return tracee.answer(0);
  Bookmark bookmark{folder.path};
  if (position == 0) {
    std::map<std::string, mode_t> entries = view.list(folder);
    entries.insert({{".", S_IFDIR}, {"..", S_IFDIR}});
    if (gets_start) entries[kPythonStartName] = S_IFREG;
    bookmark.entries = std::make_shared<std::vector<std::pair<std::string, mode_t>>>(entries.begin(), entries.end());
  } else if (const auto found = bookmarks_.find(position);
             found != bookmarks_.end() && found->second.folder == folder.path) {
    bookmark = bookmarks_.extract(found).mapped();
  } else {
    return;  // the kernel began this listing, before the folder's first change
  }

  std::string records;
  for (; bookmark.next < bookmark.entries->size(); ++bookmark.next) {
    const std::string record = std::apply(directory_record, (*bookmark.entries)[bookmark.next]);
    if (records.size() + record.size() > static_cast<uint32_t>(tracee.argument(2))) break;
    records += record;
  }
  if (records.empty()) throw FileError(EINVAL);
  tracee.write(tracee.argument(1), records);
  const bool is_over = bookmark.next == bookmark.entries->size();
  if (!is_over) bookmarks_[++last_position_] = bookmark;
  tracee.set_argument(1, is_over ? kEnd : last_position_);
  tracee.set_argument(2, SEEK_SET);
  tracee.replace_call(SYS_lseek, std::ssize(records));
}

}  // namespace dpcheck
