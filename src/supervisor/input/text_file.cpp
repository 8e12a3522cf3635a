#include "supervisor/input/text_file.h"

#include <fmt/format.h>
#include <iconv.h>

#include <fstream>
#include <optional>

#include "protocol/request.h"

namespace dpcheck {
namespace {

std::optional<std::string> to_utf8(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text(3 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  return left == 0 ? std::optional(text) : std::nullopt;
}

std::optional<std::string> decode(const std::string& bytes) {
  if (bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == '\0')) return to_utf8(bytes, "UTF-16LE");
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0')) return to_utf8(bytes, "UTF-16BE");
  const std::optional<std::string> text = to_utf8(bytes, "UTF-8");
  return text ? text : to_utf8(bytes, "WINDOWS-1252");
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path, size_t most_bytes) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!file.is_open())
    throw BadScenario("cannot be read: " + (error ? error.message() : std::generic_category().message(errno)));
  if (size > most_bytes) throw BadScenario(fmt::format("is larger than the limit of {} MiB", most_bytes >> 20U));
  std::string bytes(size, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(size));

  const std::optional<std::string> decoded = decode(bytes);
  if (!decoded || decoded->find('\0') != std::string::npos) throw BadScenario("is not a text file");
  std::string text;
  for (size_t i = decoded->starts_with("\xEF\xBB\xBF") ? 3 : 0; i < decoded->size(); ++i) {
    const char letter = (*decoded)[i];
    if (letter != '\r' || (*decoded)[i + 1] != '\n') text += letter == '\r' ? '\n' : letter;
  }
  return text;
}

}  // namespace dpcheck
