// The Adapter over Python models. The engine runs without the GIL, and each call here takes it.
#pragma once

#include "engine/bindings/values.h"
#include "engine/run/adapter.h"

namespace dpcheck {

std::unique_ptr<Adapter> load_python_adapter(const Source& source);

std::unique_ptr<Model> python_model(py::object model);

// From what `errors.explain` returns.
Failure to_failure(const py::tuple& told);

// From (file, line, function, module), or None.
Location to_location(py::handle place);

}  // namespace dpcheck
