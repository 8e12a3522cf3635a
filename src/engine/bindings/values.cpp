#include "engine/bindings/values.h"

#include <torch/csrc/autograd/python_variable.h>

namespace dpcheck {
namespace {

// Objects may refer to each other without end.
constexpr int kMostDepth = 24;
constexpr int kMostObjectDepth = 3;

const py::object& adapter() {
  static const auto& module = *new py::object(py::module_::import("dpcheck._adapter.values"));
  return module;
}

Value convert(py::handle object, int depth, int objects) {
  using Kind = Value::Kind;
  if (object.is_none()) return {};
  if (THPVariable_Check(object.ptr())) return object.cast<at::Tensor>();

  const py::tuple parts = adapter().attr("take_apart")(object);
  static const std::map<std::string, Kind> kinds{
      {"array", Kind::array}, {"number", Kind::number}, {"tuple", Kind::tuple},   {"list", Kind::list},
      {"dict", Kind::dict},   {"packed", Kind::packed}, {"object", Kind::object}, {"opaque", Kind::opaque}};
  Value value;
  value.kind = kinds.at(parts[0].cast<std::string>());
  value.original = share(py::reinterpret_borrow<py::object>(object));
  if (value.kind == Kind::object) ++objects;
  if (depth > kMostDepth || objects > kMostObjectDepth) value.kind = Kind::opaque;
  if (value.kind == Kind::array) {
    value.tensor = parts[2].cast<py::list>()[0].cast<at::Tensor>();
  } else if (value.kind == Kind::number) {
    value.number = py::float_(py::reinterpret_borrow<py::object>(object));
  } else if (value.kind != Kind::opaque) {
    value.names = parts[1].cast<std::vector<std::string>>();
    for (const py::handle item : parts[2]) value.items.push_back(convert(item, depth + 1, objects));
  }
  return value;
}

}  // namespace

std::shared_ptr<py::object> share(py::object object) {
  return {new py::object(std::move(object)), [](py::object* owned) {
            const py::gil_scoped_acquire gil;
            delete owned;
          }};
}

Value from_python(py::handle object) { return convert(object, 0, 0); }

py::object to_python(const Value& value) {
  if (value.kind == Value::Kind::none) return py::none();
  if (value.kind == Value::Kind::tensor) return py::cast(value.tensor);
  const py::object& original = *static_cast<const py::object*>(value.original.get());
  if (value.kind == Value::Kind::opaque) return original;
  py::list items;
  if (value.kind == Value::Kind::array) items.append(value.tensor);
  if (value.kind == Value::Kind::number) items.append(value.number);
  for (const Value& item : value.items) items.append(to_python(item));
  return adapter().attr("put_together")(original, items);
}

}  // namespace dpcheck
