// A thread that has stopped in a system call: its registers and its memory.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <optional>
#include <string>

namespace dpcheck {

// Memory that cannot be reached is a FileError.
class Tracee {
 public:
  explicit Tracee(pid_t thread);

  pid_t thread() const { return thread_; }
  long number() const;
  uint64_t argument(int index) const;

  std::string read(uint64_t address, size_t size) const;
  std::string read_path(uint64_t address) const;
  void write(uint64_t address, std::string_view bytes) const;

  // The real path of an open file, or of the working folder for AT_FDCWD.
  std::string path_of(int descriptor) const;
  int64_t position_of(int descriptor) const;

  void set_argument(int index, uint64_t value);
  // Copies the bytes below the thread's stack pointer, and makes the argument point to them.
  void point_argument_at(int index, std::string_view bytes);

  // The call is not made, and returns this.
  void answer(int64_t result);
  // Another call is made in its place, and if that succeeds this is returned.
  void replace_call(long number, int64_t result);

  // Lets the call go on. Returns whether the thread will stop again when it has been made.
  bool resume();
  // At that stop: puts back the registers, which the caller expects unchanged.
  void finish();

 private:
  void store(user_regs_struct registers, long number) const;

  pid_t thread_;
  user_regs_struct original_{};
  user_regs_struct changed_{};
  long number_ = 0;
  uint64_t pushed_ = 0;
  bool is_changed_ = false;
  std::optional<int64_t> result_;
};

}  // namespace dpcheck
