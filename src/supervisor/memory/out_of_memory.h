#pragma once

#include "supervisor/input/codes.h"

namespace dpcheck {

extern const Code kOutOfMemory;

}  // namespace dpcheck
