// Lines of C++ models, from the stack and the debug information that `-g1` or more leaves.
#pragma once

#include "engine/run/adapter.h"

namespace dpcheck {

// The innermost, or the outermost, frame that belongs to neither LibTorch, the engine nor the system.
LazyLocation cpp_site(bool outermost = false);

// From now on, each c10::Error notes where it was made.
void note_error_sites();

// Where this thread made its last c10::Error.
Location take_error_site();

}  // namespace dpcheck
