#pragma once

#include "engine/bindings/values.h"

namespace dpcheck {

// The class `LiveRun`, for the hooks in a script's processes.
void define_live_run(py::module_& module);

}  // namespace dpcheck
