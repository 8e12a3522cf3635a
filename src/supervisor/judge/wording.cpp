#include "supervisor/judge/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace dpcheck {

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kListed = 3;
  const size_t shown = names.size() <= kListed + 1 ? names.size() : kListed;
  std::string text;
  for (size_t i = 0; i < shown; ++i)
    text += fmt::format("{}`{}`", i == 0 ? "" : i + 1 == names.size() ? " and " : ", ", names[i]);
  return shown == names.size() ? text : fmt::format("{} and {} more", text, names.size() - shown);
}

std::string quoted_or(const std::string& name, const std::string& otherwise) {
  return name.empty() ? otherwise : "`" + name + "`";
}

std::string counted(int64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; ++prefix) size /= 1024;
  return fmt::format("{:.2f} {}iB", size, *prefix);
}

std::string format_roughly(int64_t bytes) {
  const bool is_large = bytes >= int64_t{1} << 30U;
  const double count = std::ldexp(static_cast<double>(bytes), is_large ? -30 : -20);
  return fmt::format("{} {}", std::stod(fmt::format("{:.2g}", count)), is_large ? "GiB" : "MiB");
}

std::string first_line(const std::string& message) {
  constexpr size_t kLongest = 240;
  const size_t start = std::min(message.find_first_not_of(" \n"), message.size());
  const std::string line = message.substr(start, message.find('\n', start) - start);
  return line.size() <= kLongest ? line : line.substr(0, line.rfind(' ', kLongest)).substr(0, kLongest) + " ...";
}

std::vector<std::string> subjects_of(const std::vector<Event>& events) {
  std::vector<std::string> subjects;
  for (const Event& event : events) {
    if (!event.subject.empty() && std::ranges::count(subjects, event.subject) == 0) subjects.push_back(event.subject);
  }
  return subjects;
}

}  // namespace dpcheck
