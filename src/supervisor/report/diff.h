// The proved patches, as a file and for the reader.
#pragma once

#include "supervisor/diagnose/result.h"

namespace dpcheck {

inline constexpr const char* kPatchProof = "with it the whole check passes, and one GPU's results stay as they were";

// For `git apply`. Empty if there are none.
std::string format_patches(const Results& results);

// Whether this is the finding under which its scenario's patch is shown.
bool shows_patch(const Finding& finding, const ScenarioResult& result);

std::vector<std::string> diff_lines(const Patch& patch);

}  // namespace dpcheck
