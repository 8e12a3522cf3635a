#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace dpcheck {

// A file descriptor that is closed with its last copy.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number);

  int get() const { return number_ ? *number_ : -1; }
  explicit operator bool() const { return number_ != nullptr; }

 private:
  std::shared_ptr<const int> number_;
};

// A file in memory that has no name, so that nothing is left behind however a process ends.
Descriptor memory_file(std::string_view content = {});

void write_all(const Descriptor& file, std::string_view bytes);

// The file's last `most` bytes.
std::string read_file(const Descriptor& file, size_t most = std::string::npos);

// Throws CannotCheck with `doing` and errno's text.
[[noreturn]] void throw_system_error(const std::string& doing);

}  // namespace dpcheck
