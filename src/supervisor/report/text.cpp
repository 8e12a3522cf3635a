#include "supervisor/report/text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "os/descriptor.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

// The length in bytes of the first character of `text`, or 0 if that character must be escaped.
size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return (lead >= 0x20 && lead != 0x7F) || lead == '\n' || lead == '\t' ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  unsigned point = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return 0;
    point = point << 6U | (next & 0x3FU);
  }
  const unsigned least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool reorders = (point >= 0x202A && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
  const bool invalid = (point >= 0xD800 && point <= 0xDFFF) || point == 0xFFFE || point == 0xFFFF || point > 0x10FFFF;
  return point < least || reorders || invalid ? 0 : length;
}

bool is_stream(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error) && (!fs::is_regular_file(path, error) || fs::equivalent(path, "/dev/stdout", error) ||
                                     fs::equivalent(path, "/dev/stderr", error));
}

}  // namespace

std::string spelled_out(const std::string& text) {
  std::string shown;
  for (size_t next = 0; next < text.size();) {
    const size_t length = harmless_length(std::string_view(text).substr(next));
    shown += length > 0 ? text.substr(next, length) : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[next]));
    next += std::max<size_t>(length, 1);
  }
  return shown;
}

std::string printable(const std::string& text) {
  const std::string spelled = spelled_out(text);
  std::string shown;
  bool line_is_blank = true;  // so far; only ASCII counts as text, since GitHub's runner trims Unicode spaces
  for (size_t next = 0; next < spelled.size(); ++next) {
    const auto letter = static_cast<unsigned char>(spelled[next]);
    const bool commands =
        (line_is_blank && spelled.compare(next, 2, "::") == 0) || (letter == '[' && shown.ends_with("##"));
    shown += commands ? fmt::format("\\x{:02x}", letter) : std::string(1, spelled[next]);
    line_is_blank = letter == '\n' || (line_is_blank && (letter <= ' ' || letter >= 0x80));
  }
  return shown;
}

std::string short_path(const std::string& path) {
  std::error_code ignored;
  const std::string relative = fs::path(path).lexically_relative(fs::current_path(ignored));
  return relative.empty() || relative.starts_with("..") ? path : relative;
}

std::vector<std::string> source_lines(const std::string& path, int first, int last) {
  constexpr size_t kLongest = 200;
  std::ifstream file(path);
  std::vector<std::string> lines;
  std::string line;
  for (int number = 1; number <= last && std::getline(file, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (number >= first) lines.push_back(line.substr(0, kLongest));
  }
  return lines;
}

bool holds_data(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error) && !is_stream(path) && !fs::is_empty(path, error);
}

void write_whole_file(const fs::path& path, const std::string& content) {
  std::error_code error;
  // /dev/stdout and pipes cannot be renamed over, and links should stay links.
  const bool in_place = is_stream(path);
  const fs::path target = fs::is_symlink(path, error) && !in_place ? fs::weakly_canonical(path, error) : path;
  const fs::path draft = in_place ? path : fs::path(fmt::format("{}.{}.part", target.string(), getpid()));
  if (target.has_parent_path()) fs::create_directories(target.parent_path(), error);
  try {
    const int number =
        open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (in_place ? O_APPEND : O_TRUNC | O_NOFOLLOW), 0666);
    if (number < 0) throw_system_error("opening");
    write_all(Descriptor(number), content);
    if (!in_place && rename(draft.c_str(), target.c_str()) != 0) throw_system_error("renaming");
  } catch (const CannotCheck& failure) {
    if (!in_place) fs::remove(draft, error);
    throw CannotCheck(fmt::format("{} could not be written: {}", path.string(), failure.what()));
  }
}

}  // namespace dpcheck
