// A script's journals: one JSON object a line, each with its `event`.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

#include "protocol/location.h"

namespace dpcheck {

// Throws CannotCheck, also where `take` finds a field missing or of another type.
void read_journal(const std::filesystem::path& file, const std::function<void(const nlohmann::json&)>& take);

// From [file, line, function, module], or null.
Location location_in(const nlohmann::json& site);

}  // namespace dpcheck
