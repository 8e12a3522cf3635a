#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dpcheck {

// Escapes control characters and invalid UTF-8, as in `\x1b`. Newlines stay.
std::string spelled_out(const std::string& text);

// The same for a terminal or a log, where GitHub's runner obeys `::` at the start of a line and `##[` anywhere.
std::string printable(const std::string& text);

// Relative to the working folder if it lies inside it.
std::string short_path(const std::string& path);

// Those of the lines `first` to `last` that can be read.
std::vector<std::string> source_lines(const std::string& path, int first, int last);

// Whether writing it anew would lose something. A device, a pipe and this process's own output are only added to.
bool holds_data(const std::filesystem::path& path);

// Writes the whole file or none of it. Throws CannotCheck.
void write_whole_file(const std::filesystem::path& path, const std::string& content);

}  // namespace dpcheck
