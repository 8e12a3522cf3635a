#include "os/fence/descriptor_calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

namespace dpcheck {
namespace {

// No call sets these by a path. The two flags that would keep dpcheck from removing the copy are left out.
void set_inode_flags(Tracee& tracee, const std::string& copy) {
  const Descriptor file(open(copy.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  int result = 0;
  if (static_cast<uint32_t>(tracee.argument(1)) == FS_IOC_FSSETXATTR) {
    auto attributes = tracee.read_value<fsxattr>(tracee.argument(2));
    attributes.fsx_xflags &= ~(FS_XFLAG_IMMUTABLE | FS_XFLAG_APPEND);
    result = ioctl(file.get(), FS_IOC_FSSETXATTR, &attributes);
  } else {
    int flags = tracee.read_value<int>(tracee.argument(2)) & ~(FS_IMMUTABLE_FL | FS_APPEND_FL);
    result = ioctl(file.get(), FS_IOC_SETFLAGS, &flags);
  }
  tracee.answer(result == 0 ? 0 : -errno);
}

void call_with_path(Tracee& tracee, long number, const std::string& copy) {
  tracee.set_argument(0, AT_FDCWD);
  tracee.point_argument_at(1, copy);
  tracee.set_argument(2, tracee.argument(1));
  tracee.set_argument(3, tracee.argument(2));
  tracee.set_argument(4, 0);
  tracee.replace_call(number, 0);
}

bool is_locked_outside(const Tracee& tracee, const std::string& original) {
  const Descriptor file(open(original.c_str(), O_RDONLY | O_CLOEXEC));
  if (tracee.number() == SYS_flock) {
    const auto kind = static_cast<int>(tracee.argument(1) & (LOCK_SH | LOCK_EX));
    return kind != 0 && flock(file.get(), kind | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  }
  auto range = tracee.read_value<struct flock>(tracee.argument(2));
  range.l_pid = 0;
  return range.l_type != F_UNLCK && fcntl(file.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace

void change_open_file(Tracee& tracee, const FileView& view, const FileCall& call) {
  const std::string real = tracee.path_of(static_cast<int>(tracee.argument(0)));
  if (!real.starts_with('/') || real.ends_with(" (deleted)") || view.seen_path(real) != real) return;
  const Place place = view.resolve(real, false, tracee.thread());
  if (place.open) return;
  if (place.is_folder() || !place.exists()) return tracee.answer(0);  // `cp -a` and tar do that to a folder
  const std::string copy = view.prepare_change(place);
  switch (call.number) {
    case SYS_ioctl:
      return set_inode_flags(tracee, copy);
    case SYS_fchmod:
      return call_with_path(tracee, SYS_fchmodat, copy);
    case SYS_fchown:
      return call_with_path(tracee, SYS_fchownat, copy);
    case SYS_fsetxattr:
    case SYS_fremovexattr:
      tracee.point_argument_at(0, copy);
      return tracee.replace_call(call.number == SYS_fsetxattr ? SYS_setxattr : SYS_removexattr, 0);
    default:
      return tracee.point_argument_at(call.first.path, copy);
  }
}

void lock_open_file(Tracee& tracee, const FileView& view) {
  const std::string real = tracee.path_of(static_cast<int>(tracee.argument(0)));
  if (real.ends_with(" (deleted)") || view.seen_path(real) == real) return;
  const Descriptor lock = view.lock();
  const Place place = view.resolve(real, false, tracee.thread());
  if (!S_ISREG(place.original) || !is_locked_outside(tracee, place.path)) return;
  const auto request = static_cast<int>(tracee.argument(1));
  const bool waits =
      tracee.number() == SYS_flock ? (request & LOCK_NB) == 0 : request == F_SETLKW || request == F_OFD_SETLKW;
  waits ? tracee.retry_later() : tracee.answer(-EAGAIN);
}

}  // namespace dpcheck
