#pragma once

#include "supervisor/memory/memory_check.h"

namespace dpcheck {

std::string format_memory(const MemoryResult& result);
std::string format_memory_json(const MemoryResult& result);
std::string format_memory_html(const MemoryResult& result);

// With two digits only, if the profile's shapes are guessed.
std::string format_bytes_of(const MemoryProfile& profile, int64_t bytes);
std::string describe_peak(const MemoryProfile& profile);
const char* name_of(MemoryPart part);

}  // namespace dpcheck
