#include "os/fence/tracee.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>

#include <array>
#include <climits>
#include <fstream>
#include <utility>

#include "os/fence/file_view.h"

namespace dpcheck {
namespace {

constexpr long kNoCall = -1;
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kWord = sizeof(uint64_t);
constexpr timespec kPauseBeforeRetry{0, 20'000'000};

#ifdef __x86_64__
auto& argument_in(auto& registers, int index) {
  return *std::array{&registers.rdi, &registers.rsi, &registers.rdx, &registers.r10, &registers.r8, &registers.r9}.at(
      index);
}
auto& result_in(user_regs_struct& registers) { return registers.rax; }
auto number_in(const user_regs_struct& registers) { return registers.orig_rax; }
auto stack_in(const user_regs_struct& registers) { return registers.rsp; }
void set_number(pid_t /*thread*/, user_regs_struct& registers, long number) { registers.orig_rax = number; }
void step_back(user_regs_struct& registers, const user_regs_struct& original) {
  registers.rip -= 2;
  registers.rax = original.orig_rax;
}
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
void step_back(user_regs_struct& registers, const user_regs_struct& original) {
  registers.pc -= 4;
  registers.regs[0] = original.regs[0];
}
#endif

user_regs_struct registers_of(pid_t thread) {
  user_regs_struct registers{};
  iovec place{&registers, sizeof registers};
  ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &place);
  return registers;
}

}  // namespace

Tracee::Tracee(pid_t thread)
    : thread_(thread), original_(registers_of(thread)), changed_(original_), number_(number()) {}

long Tracee::number() const { return static_cast<long>(number_in(original_)); }

uint64_t Tracee::argument(int index) const { return argument_in(original_, index); }

uint64_t Tracee::peek(uint64_t address) const {
  errno = 0;
  const long word = ptrace(PTRACE_PEEKDATA, thread_, address, 0);
  if (errno != 0) throw FileError(EFAULT);
  return word;
}

// Words are aligned, so that none reaches into a page that may not be mapped.
std::string Tracee::read(uint64_t address, size_t size) const {
  std::string bytes;
  for (uint64_t next = address - address % kWord; next < address + size; next += kWord) bytes += bytes_of(peek(next));
  return size == 0 ? "" : bytes.substr(address % kWord, size);
}

std::string Tracee::read_text(uint64_t address) const {
  std::string text;
  while (text.size() < PATH_MAX) {
    const uint64_t next = address + text.size();
    const std::string word = read(next, kWord - next % kWord);
    const size_t end = word.find('\0');
    text.append(word, 0, end);
    if (end != std::string::npos) break;
  }
  return text;
}

std::string Tracee::read_path(uint64_t address) const {
  std::string path = read_text(address);
  if (path.size() >= PATH_MAX) throw FileError(ENAMETOOLONG);
  return path;
}

void Tracee::write(uint64_t address, std::string_view bytes) const {
  const uint64_t start = address - address % kWord;
  const uint64_t end = address + bytes.size();
  const std::string words = read(start, address - start).append(bytes) + read(end, (kWord - end % kWord) % kWord);
  for (size_t done = 0; done < words.size(); done += kWord) {
    uint64_t word = 0;
    std::memcpy(&word, &words[done], kWord);
    if (ptrace(PTRACE_POKEDATA, thread_, start + done, word) != 0) throw FileError(EFAULT);
  }
}

std::string Tracee::link_to(int descriptor) const {
  return "/proc/" + std::to_string(thread_) + (descriptor == AT_FDCWD ? "/cwd" : "/fd/" + std::to_string(descriptor));
}

std::string Tracee::path_of(int descriptor) const {
  std::error_code closed;
  std::string path = std::filesystem::read_symlink(link_to(descriptor), closed);
  if (closed) throw FileError(EBADF);
  return path;
}

std::string Tracee::absolute(int folder, const std::string& path) const {
  if (path.empty()) throw FileError(ENOENT);
  std::string whole = path.starts_with('/') ? path : path_of(folder) + "/" + path;
  if (!whole.starts_with('/')) throw FileError(ENOTDIR);
  return whole;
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

uint64_t Tracee::push(std::string_view bytes) {
  std::string words(bytes);
  words.resize((bytes.size() / kWord + 1) * kWord);
  pushed_ += words.size();
  const uint64_t address = (stack_in(original_) - kRedZone - pushed_) / kWord * kWord;
  write(address, words);
  return address;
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

void Tracee::retry_later() {
  point_argument_at(0, bytes_of(kPauseBeforeRetry));
  set_argument(1, 0);
  replace_call(SYS_nanosleep, 0);
  retries_ = true;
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

bool Tracee::pass_entry() {
  static const bool stops_at_entry = [] {
    utsname system{};
    uname(&system);
    return strverscmp(static_cast<const char*>(system.release), "4.8") < 0;
  }();
  if (!stops_at_entry || std::exchange(has_entered_, true)) return false;
  ptrace(PTRACE_SYSCALL, thread_, 0, 0);
  return true;
}

void Tracee::finish() {
  user_regs_struct registers = registers_of(thread_);
  const auto result = static_cast<int64_t>(result_in(registers));
  for (int index = 0; index < 6; ++index) argument_in(registers, index) = argument(index);
  result_in(registers) = result >= 0 ? result_.value_or(result) : result;
  if (retries_ && result < 0) result_in(registers) = -EINTR;
  if (retries_ && result >= 0) step_back(registers, original_);
  store(registers, number());
}

}  // namespace dpcheck
