#pragma once

#include <filesystem>
#include <string>

#include "trial/location.h"

namespace dpcheck {

// Users' text with control characters, escapes and broken UTF-8 spelled out. Newlines stay.
std::string printable(const std::string& text);

// Relative to the working folder if it lies inside it.
std::string short_path(const std::string& path);

// As one word for a shell.
std::string shell_quoted(const std::string& word);

// Empty if the file cannot be read.
std::string source_line(const Location& where);

// Never leaves half a file. Throws CannotCheck.
void write_whole_file(const std::filesystem::path& path, const std::string& content);

}  // namespace dpcheck
