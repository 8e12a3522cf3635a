// A thread that has stopped in a system call: its registers and its memory.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

namespace dpcheck {

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Memory that cannot be reached is a FileError. It is reached through ptrace alone, since older versions of Docker
// forbid process_vm_readv.
class Tracee {
 public:
  explicit Tracee(pid_t thread);

  pid_t thread() const { return thread_; }
  long number() const;
  uint64_t argument(int index) const;

  std::string read(uint64_t address, size_t size) const;
  // Up to its zero, or PATH_MAX bytes of it. A path of that length is an error.
  std::string read_text(uint64_t address) const;
  std::string read_path(uint64_t address) const;
  template <class Value>
  Value read_value(uint64_t address) const {
    Value value{};
    std::memcpy(&value, read(address, sizeof value).data(), sizeof value);
    return value;
  }
  void write(uint64_t address, std::string_view bytes) const;

  // The real path of an open file, or of the working folder for AT_FDCWD.
  std::string path_of(int descriptor) const;
  std::string link_to(int descriptor) const;
  int64_t position_of(int descriptor) const;
  std::string absolute(int folder, const std::string& path) const;

  void set_argument(int index, uint64_t value);
  // Copies the bytes and a zero below the thread's stack pointer, and returns their address.
  uint64_t push(std::string_view bytes);
  void point_argument_at(int index, std::string_view bytes) { set_argument(index, push(bytes)); }
  bool is_changed() const { return is_changed_; }

  // The call is not made, and returns this.
  void answer(int64_t result);
  // Another call is made in its place, and if that succeeds this is returned.
  void replace_call(long number, int64_t result);
  // The thread sleeps a little, and then makes the same call again.
  void retry_later();

  // Lets the call go on. Returns whether the thread will stop again when it has been made.
  bool resume();
  // Before Linux 4.8, and in gVisor, it stops once more on its way in. Returns whether this was that stop.
  bool pass_entry();
  // At the last stop: puts back the registers, which the caller expects unchanged.
  void finish();

 private:
  void store(user_regs_struct registers, long number) const;
  uint64_t peek(uint64_t address) const;

  pid_t thread_;
  user_regs_struct original_{};
  user_regs_struct changed_{};
  long number_ = 0;
  uint64_t pushed_ = 0;
  bool is_changed_ = false;
  bool retries_ = false;
  bool has_entered_ = false;
  std::optional<int64_t> result_;
};

}  // namespace dpcheck
