// Words and numbers as people type them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dpcheck {

std::string lower_case(std::string text);

// `12`, `1e-3`, `300_000`.
std::optional<double> parse_number(std::string text);

// `true`, `No`, `on` and the like.
std::optional<bool> parse_flag(const std::string& text);

// "; did you mean `x`?" for the known word nearest to `word`.
std::string suggest(const std::string& word, const std::vector<std::string>& known);

}  // namespace dpcheck
