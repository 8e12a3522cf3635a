#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dpcheck {

// The user's real lengths: one on each line, all on one line, or the `length` column of a table.
// Blank lines, `#` comments and a header are passed over. Throws BadScenario.
std::vector<std::string> read_lengths_file(const std::filesystem::path& path);

}  // namespace dpcheck
