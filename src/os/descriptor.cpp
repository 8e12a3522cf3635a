#include "os/descriptor.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "protocol/request.h"

namespace dpcheck {

Descriptor::Descriptor(int number)
    : number_(new int(number), [](const int* owned) {
        close(*owned);
        delete owned;
      }) {}

Descriptor memory_file(std::string_view content) {
  const int number = memfd_create("dpcheck", MFD_CLOEXEC);
  if (number < 0) throw_system_error("making a file in memory");
  Descriptor file(number);
  write_all(file, content);
  return file;
}

void write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_system_error("writing");
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

std::string read_file(const Descriptor& file, size_t most) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throw_system_error("reading");
  std::string bytes(std::min<size_t>(status.st_size, most), '\0');
  const size_t start = status.st_size - bytes.size();
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(start + done));
    if (count <= 0) throw_system_error("reading");
    done += count;
  }
  return bytes;
}

void throw_system_error(const std::string& doing) {
  throw CannotCheck(doing + ": " + std::generic_category().message(errno));
}

}  // namespace dpcheck
