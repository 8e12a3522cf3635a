// Phrases that several findings share.
#pragma once

#include <string>
#include <vector>

#include "protocol/observation.h"

namespace dpcheck {

// "`a`, `b` and 3 more"
std::string quoted_list(const std::vector<std::string>& names);

// "`name`", or "a tensor" where it has none.
std::string quoted_or(const std::string& name, const std::string& otherwise = "a tensor");

// "1 row", "2 rows"
std::string counted(int64_t count, const std::string& noun);

// "10.03 GiB"
std::string format_bytes(int64_t bytes);

// "10 GiB": two digits, for what is only estimated.
std::string format_roughly(int64_t bytes);

// The first line that says anything.
std::string first_line(const std::string& message);

// The events' subjects, each once, in order.
std::vector<std::string> subjects_of(const std::vector<Event>& events);

}  // namespace dpcheck
