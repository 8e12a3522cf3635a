#pragma once

#include "supervisor/memory/memory_check.h"

namespace dpcheck {

std::string format_memory(const MemoryResult& result);
std::string format_memory_json(const MemoryResult& result);

}  // namespace dpcheck
