#include "os/fence/file_calls.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <vector>

namespace dpcheck {
namespace {

#ifdef __x86_64__
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif

// Calls from this number on are newer than this table, and callers fall back to older ones when the kernel lacks them.
constexpr uint32_t kFirstUnknownCall = 452;

constexpr long kPidfdSendSignal = 424;
constexpr long kMoveMount = 429, kIoUringSetup = 425, kOpenat2 = 437, kFaccessat2 = 439;  // older headers lack them

const std::vector<FileCall>& file_calls() {
  using enum FileCall::Effect;
  constexpr PathArguments kPath{kNoArgument, 0};
  constexpr PathArguments kAt{0, 1};
  constexpr PathArguments kDescriptor{0, kNoArgument};
  constexpr PathArguments kSecondPath{kNoArgument, 1};
  static const std::vector<FileCall> calls{
      {SYS_openat, open, kAt, true, 2},
      {kOpenat2, open_how, kAt},
      {SYS_newfstatat, read, kAt, true, 3},
      {SYS_statx, read, kAt, true, 2},
      {SYS_faccessat, read, kAt},
      {kFaccessat2, read, kAt, true, 3},
      {SYS_readlinkat, read, kAt, false},
      {SYS_execve, execute, kPath},
      {SYS_execveat, execute, kAt, true, 4},
      {SYS_chdir, read, kPath},
      {SYS_statfs, read, kPath},
      {SYS_getxattr, read, kPath},
      {SYS_lgetxattr, read, kPath, false},
      {SYS_listxattr, read, kPath},
      {SYS_llistxattr, read, kPath, false},
      {SYS_inotify_add_watch, read, kSecondPath},
      {SYS_truncate, change, kPath},
      {SYS_fchmodat, change, kAt},
      {SYS_fchownat, change, kAt, true, 4},
      {SYS_utimensat, change, kAt, true, 3},
      {SYS_setxattr, change, kPath},
      {SYS_lsetxattr, change, kPath, false},
      {SYS_removexattr, change, kPath},
      {SYS_lremovexattr, change, kPath, false},
      {SYS_fchmod, change, kDescriptor},
      {SYS_fchown, change, kDescriptor},
      {SYS_fsetxattr, change, kDescriptor},
      {SYS_fremovexattr, change, kDescriptor},
      {SYS_ioctl, change, kDescriptor},
      {SYS_flock, take_lock},
      {SYS_fcntl, take_lock},
      {SYS_mkdirat, create, kAt, false},
      {SYS_mknodat, create, kAt, false},
      {SYS_symlinkat, create, {1, 2}, false},
      {SYS_unlinkat, remove, kAt, false, 2},
      {SYS_renameat, rename, kAt, false, kNoArgument, {2, 3}},
      {SYS_renameat2, rename, kAt, false, 4, {2, 3}},
      {SYS_linkat, link, kAt, false, 4, {2, 3}},
      {SYS_getdents64, list},
      {SYS_getcwd, working_folder},
      {SYS_bind, bind},
      {SYS_listen, listen},
      {SYS_getsockname, own_address},
      {SYS_connect, connect},
      {SYS_sendto, send},
      {SYS_sendmsg, send_message},
      {SYS_sendmmsg, send_messages},
      {SYS_kill, signal_process},
#ifdef __x86_64__
      {SYS_open, open, kPath, true, 1},
      {SYS_creat, overwrite, kPath},
      {SYS_stat, read, kPath},
      {SYS_lstat, read, kPath, false},
      {SYS_access, read, kPath},
      {SYS_readlink, read, kPath, false},
      {SYS_chmod, change, kPath},
      {SYS_chown, change, kPath},
      {SYS_lchown, change, kPath, false},
      {SYS_utime, change, kPath},
      {SYS_utimes, change, kPath},
      {SYS_futimesat, change, kAt},
      {SYS_mkdir, create, kPath, false},
      {SYS_mknod, create, kPath, false},
      {SYS_symlink, create, kSecondPath, false},
      {SYS_unlink, remove, kPath, false},
      {SYS_rmdir, remove_folder, kPath, false},
      {SYS_rename, rename, kPath, false, kNoArgument, kSecondPath},
      {SYS_link, link, kPath, false, kNoArgument, kSecondPath},
#endif
  };
  return calls;
}

sock_filter load(size_t offset) { return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset)); }
sock_filter give(uint32_t action) { return BPF_STMT(BPF_RET | BPF_K, action); }
sock_filter skip_unless(uint16_t test, long value, uint8_t count) {
  return BPF_JUMP(BPF_JMP | test | BPF_K, static_cast<uint32_t>(value), 0, count);
}

size_t argument_offset(int index) { return offsetof(seccomp_data, args) + index * sizeof(uint64_t); }

// The call `number` gets `action` if the low half of an argument is one of `values`, and else `otherwise`.
void add_choice(std::vector<sock_filter>& program, long number, int argument, std::initializer_list<long> values,
                sock_filter action, sock_filter otherwise) {
  program.insert(program.end(), {skip_unless(BPF_JEQ, number, 2 * values.size() + 2), load(argument_offset(argument))});
  for (const long value : values) program.insert(program.end(), {skip_unless(BPF_JEQ, value, 1), action});
  program.push_back(otherwise);
}

}  // namespace

const FileCall* find_file_call(long number) {
  const auto found = std::ranges::find(file_calls(), number, &FileCall::number);
  return found != file_calls().end() ? &*found : nullptr;
}

bool filter_file_calls() {
  const sock_filter lacking = give(SECCOMP_RET_ERRNO | ENOSYS);
  const sock_filter allowed = give(SECCOMP_RET_ALLOW);
  const sock_filter traced = give(SECCOMP_RET_TRACE);
  std::vector<sock_filter> program{load(offsetof(seccomp_data, arch)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0),
                                   lacking,
                                   load(offsetof(seccomp_data, nr)),
                                   skip_unless(BPF_JGE, kFirstUnknownCall, 1),
                                   lacking};
  // These reach files or processes without a name that could be checked, or change what paths mean.
  for (const long number :
       std::initializer_list<long>{kIoUringSetup, kPidfdSendSignal, SYS_open_by_handle_at, SYS_mount, SYS_umount2,
                                   kMoveMount, SYS_pivot_root, SYS_chroot, SYS_setns})
    program.insert(program.end(), {skip_unless(BPF_JEQ, number, 1), lacking});
  // This is how the C library says fstat, which names no file.
  add_choice(program, SYS_newfstatat, 3, {AT_EMPTY_PATH}, allowed, traced);
  // And this is `send`, whose address has no length.
  add_choice(program, SYS_sendto, 5, {0}, allowed, traced);
  add_choice(program, SYS_ioctl, 1, {FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR}, traced, allowed);
  add_choice(program, SYS_fcntl, 1, {F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW}, traced, allowed);
  for (const FileCall& call : file_calls())
    program.insert(program.end(), {skip_unless(BPF_JEQ, call.number, 1), traced});
  program.push_back(allowed);
  const sock_fprog filter{static_cast<uint16_t>(program.size()), program.data()};
  const auto install = [&](unsigned flags) {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) == 0;
  };
  // Without the flag, older kernels would slow down the script's arithmetic to guard against speculation. gVisor does
  // not know it.
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && (install(SECCOMP_FILTER_FLAG_SPEC_ALLOW) || install(0));
}

}  // namespace dpcheck
