#include "engine/tensors/tree.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace dpcheck {

using Kind = Value::Kind;

Value Value::dict(const std::vector<std::pair<std::string, Value>>& entries) {
  Value value;
  value.kind = Kind::dict;
  for (const auto& [name, item] : entries) {
    value.names.push_back(name);
    value.items.push_back(item);
  }
  return value;
}

const Value& Value::operator[](const std::string& name) const {
  const auto found = std::ranges::find(names, name);
  TORCH_CHECK(found != names.end(), "no entry is named `", name, "`");
  return items[found - names.begin()];
}

Value Value::to(c10::Device device) const {
  if (kind == Kind::tensor) return with_tensor(*this, tensor.to(device));
  if (kind == Kind::object) return *this;
  Value moved = *this;
  for (size_t i = 0; i < items.size(); ++i) {
    if (kind != Kind::packed || i != 1) moved.items[i] = items[i].to(device);
  }
  return moved;
}

std::string child_path(const Value& parent, const std::string& path, size_t index) {
  if (parent.names.empty()) return fmt::format("{}[{}]", path, index);
  const std::string& name = parent.names[index];
  if (path.empty()) return name;
  return parent.kind == Kind::dict ? fmt::format("{}[\"{}\"]", path, name) : path + "." + name;
}

void visit(const Value& value, const std::string& path,
           const std::function<void(const Value&, const std::string&)>& visitor) {
  visitor(value, path);
  for (size_t i = 0; i < value.items.size(); ++i) visit(value.items[i], child_path(value, path, i), visitor);
}

const Value* find(const Value& root, const std::string& path) {
  const Value* found = nullptr;
  visit(root, "", [&](const Value& value, const std::string& at) {
    if (at == path) found = &value;
  });
  return found;
}

int64_t count_elements(const Value& root) {
  int64_t elements = 0;
  visit(root, "", [&](const Value& value, const std::string& /*path*/) {
    elements += value.has_tensor() ? value.tensor.numel() : 1;
  });
  return elements;
}

Value map_tensors(const Value& value, const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.has_tensor()) return with_tensor(value, change(value.tensor));
  return map_items(value, [&](size_t i) { return map_tensors(value[i], change); });
}

Value with_items(const Value& value, std::vector<Value> items) {
  Value changed;
  changed.kind = value.kind;
  changed.number = value.number;
  changed.names = value.names;
  changed.original = value.original;
  changed.items = std::move(items);
  return changed;
}

Value map_items(const Value& value, const std::function<Value(size_t)>& new_item) {
  std::vector<Value> items(value.items.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = new_item(i);
  return with_items(value, std::move(items));
}

Value with_tensor(const Value& value, at::Tensor tensor) {
  Value changed = value;
  changed.tensor = std::move(tensor);
  return changed;
}

at::Tensor as_integers(const Value& value) {
  if (value.has_tensor()) {
    const bool integral = c10::isIntegralType(value.tensor.scalar_type(), /*includeBool=*/true);
    return integral && value.tensor.layout() == at::kStrided ? value.tensor.to(at::kCPU, at::kLong) : at::Tensor();
  }
  if ((value.kind != Kind::list && value.kind != Kind::tuple) || value.items.empty()) return {};
  std::vector<int64_t> numbers;
  for (const Value& item : value.items) {
    if (item.kind != Kind::number || item.number != std::floor(item.number)) return {};
    numbers.push_back(static_cast<int64_t>(item.number));
  }
  return at::tensor(numbers);
}

Value with_integers(const Value& value, const at::Tensor& integers) {
  if (value.has_tensor()) return with_tensor(value, integers.to(value.tensor.options()));
  std::vector<Value> items;
  for (const int64_t number : to_vector(integers)) {
    items.push_back(value.items.front());
    items.back().number = static_cast<double>(number);
  }
  return with_items(value, std::move(items));
}

std::vector<int64_t> to_vector(const at::Tensor& integers) {
  const at::Tensor flat = integers.to(at::kCPU, at::kLong).contiguous();
  return {flat.const_data_ptr<int64_t>(), flat.const_data_ptr<int64_t>() + flat.numel()};
}

std::string describe(const Value& value) {
  constexpr int64_t kListed = 12;
  const at::Tensor integers = as_integers(value);
  if (integers.defined() && integers.dim() > 0 && integers.numel() <= kListed) {
    return fmt::format("{}", to_vector(integers));
  }
  if (value.has_tensor()) return fmt::format("shape ({})", fmt::join(value.tensor.sizes(), ", "));
  if (value.kind == Kind::number) return fmt::format("{}", value.number);
  if (value.kind == Kind::packed) return fmt::format("a packed sequence of {} steps", value[0].tensor.size(0));
  if (value.kind == Kind::object || value.kind == Kind::opaque) return "the whole object";
  return fmt::format("{} items", value.items.size());
}

}  // namespace dpcheck
