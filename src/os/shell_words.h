#pragma once

#include <string>

namespace dpcheck {

// As one word for a shell.
std::string shell_quoted(const std::string& word);

}  // namespace dpcheck
