#pragma once

#include <filesystem>
#include <string>

namespace dpcheck {

// A text file as UTF-8 with plain newlines, however it was saved: with a byte order mark, as UTF-16, in
// Windows-1252, with CRLF or CR. Throws BadScenario.
std::string read_text_file(const std::filesystem::path& path, size_t most_bytes);

}  // namespace dpcheck
