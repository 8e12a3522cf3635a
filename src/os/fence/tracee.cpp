#include "os/fence/tracee.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <array>
#include <climits>
#include <cstring>
#include <fstream>

#include "os/fence/file_view.h"

namespace dpcheck {
namespace {

constexpr long kNoCall = -1;
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kPage = 4096;

#ifdef __x86_64__
auto& argument_in(auto& registers, int index) {
  return *std::array{&registers.rdi, &registers.rsi, &registers.rdx, &registers.r10, &registers.r8, &registers.r9}.at(
      index);
}
auto& result_in(user_regs_struct& registers) { return registers.rax; }
auto number_in(const user_regs_struct& registers) { return registers.orig_rax; }
auto stack_in(const user_regs_struct& registers) { return registers.rsp; }
void set_number(pid_t /*thread*/, user_regs_struct& registers, long number) { registers.orig_rax = number; }
#else
auto& argument_in(auto& registers, int index) { return registers.regs[index]; }
auto& result_in(user_regs_struct& registers) { return registers.regs[0]; }
auto number_in(const user_regs_struct& registers) { return registers.regs[8]; }
auto stack_in(const user_regs_struct& registers) { return registers.sp; }
void set_number(pid_t thread, user_regs_struct& /*registers*/, long number) {
  int value = static_cast<int>(number);
  iovec place{&value, sizeof value};
  ptrace(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &place);
}
#endif

user_regs_struct registers_of(pid_t thread) {
  user_regs_struct registers{};
  iovec place{&registers, sizeof registers};
  ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &place);
  return registers;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
iovec remote(uint64_t address, size_t size) { return {reinterpret_cast<void*>(address), size}; }

}  // namespace

Tracee::Tracee(pid_t thread)
    : thread_(thread), original_(registers_of(thread)), changed_(original_), number_(number()) {}

long Tracee::number() const { return static_cast<long>(number_in(original_)); }

uint64_t Tracee::argument(int index) const { return argument_in(original_, index); }

std::string Tracee::read(uint64_t address, size_t size) const {
  std::string bytes(size, '\0');
  const iovec here{bytes.data(), size};
  const iovec there = remote(address, size);
  if (process_vm_readv(thread_, &here, 1, &there, 1, 0) != std::ssize(bytes)) throw FileError(EFAULT);
  return bytes;
}

// Never past the end of a page, since the next may not be mapped.
std::string Tracee::read_path(uint64_t address) const {
  for (std::string path; path.size() < PATH_MAX;) {
    const uint64_t next = address + path.size();
    path += read(next, std::min<uint64_t>(256, kPage - next % kPage));
    if (const size_t end = path.find('\0'); end != std::string::npos) return path.substr(0, end);
  }
  throw FileError(ENAMETOOLONG);
}

void Tracee::write(uint64_t address, std::string_view bytes) const {
  std::string copy(bytes);
  const iovec here{copy.data(), copy.size()};
  const iovec there = remote(address, copy.size());
  if (process_vm_writev(thread_, &here, 1, &there, 1, 0) != std::ssize(copy)) throw FileError(EFAULT);
}

std::string Tracee::path_of(int descriptor) const {
  const std::string name = descriptor == AT_FDCWD ? "/cwd" : "/fd/" + std::to_string(descriptor);
  std::error_code closed;
  std::string path = std::filesystem::read_symlink("/proc/" + std::to_string(thread_) + name, closed);
  if (closed) throw FileError(EBADF);
  return path;
}

int64_t Tracee::position_of(int descriptor) const {
  std::string label;
  int64_t position = 0;
  std::ifstream("/proc/" + std::to_string(thread_) + "/fdinfo/" + std::to_string(descriptor)) >> label >> position;
  return position;
}

void Tracee::set_argument(int index, uint64_t value) {
  argument_in(changed_, index) = value;
  is_changed_ = true;
}

// Word by word, since only ptrace makes a stack grow.
void Tracee::point_argument_at(int index, std::string_view bytes) {
  std::vector<uint64_t> words(bytes.size() / sizeof(uint64_t) + 1);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  pushed_ += words.size() * sizeof(uint64_t);
  const uint64_t address = stack_in(original_) - kRedZone - pushed_;
  for (size_t i = 0; i < words.size(); ++i) {
    if (ptrace(PTRACE_POKEDATA, thread_, address + i * sizeof(uint64_t), words[i]) != 0) throw FileError(EFAULT);
  }
  set_argument(index, address);
}

void Tracee::answer(int64_t result) {
  changed_ = original_;
  result_in(changed_) = result;
  number_ = kNoCall;
  is_changed_ = true;
}

void Tracee::replace_call(long number, int64_t result) {
  number_ = number;
  result_ = result;
  is_changed_ = true;
}

void Tracee::store(user_regs_struct registers, long number) const {
  set_number(thread_, registers, number);
  iovec place{&registers, sizeof registers};
  ptrace(PTRACE_SETREGSET, thread_, NT_PRSTATUS, &place);
}

bool Tracee::resume() {
  if (is_changed_) store(changed_, number_);
  const bool stops_again = is_changed_ && number_ != kNoCall;
  ptrace(stops_again ? PTRACE_SYSCALL : PTRACE_CONT, thread_, 0, 0);
  return stops_again;
}

void Tracee::finish() {
  user_regs_struct registers = registers_of(thread_);
  const auto result = static_cast<int64_t>(result_in(registers));
  for (int index = 0; index < 6; ++index) argument_in(registers, index) = argument(index);
  result_in(registers) = result >= 0 ? result_.value_or(result) : result;
  store(registers, number());
}

}  // namespace dpcheck
