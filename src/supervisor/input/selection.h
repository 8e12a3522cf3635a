#pragma once

#include <string>

namespace dpcheck {

// pytest's `-k`: words that must occur in `text`, in any case, joined by `and`, `or`, `not` and brackets.
// Throws BadScenario for an expression that is none.
bool selects(const std::string& expression, const std::string& text);

}  // namespace dpcheck
