// Python objects as Values, and back. Both need the GIL.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "dpcheck/value.h"

namespace dpcheck {

Value from_python(py::handle object);

// What has not changed comes back as the very same object.
py::object to_python(const Value& value);

// An object that may be let go of without the GIL.
std::shared_ptr<py::object> share(py::object object);

}  // namespace dpcheck
