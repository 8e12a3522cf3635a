// A batch, a call's arguments or its result: tensors and numbers, nested in containers.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace dpcheck {

struct Value {
  enum class Kind {
    none,
    tensor,
    array,  // a NumPy array: held in `tensor`, but not split or moved by DataParallel or DDP
    number,
    tuple,
    list,
    dict,
    packed,  // data, batch_sizes, sorted_indices, unsorted_indices
    object,  // has fields, but DataParallel and DDP do not look inside
    opaque,
  };

  Kind kind = Kind::none;
  at::Tensor tensor;
  double number = 0;
  std::vector<Value> items;
  std::vector<std::string> names;  // one for each item, or none
  std::shared_ptr<void> original;  // for a language adapter: the object that this stands for

  // NOLINTBEGIN(google-explicit-constructor): so that `return {tokens, lengths};` works
  Value() = default;
  Value(at::Tensor value) : kind(value.defined() ? Kind::tensor : Kind::none), tensor(std::move(value)) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Value(Number value) : kind(Kind::number), number(static_cast<double>(value)) {}
  template <class Item>
  Value(const std::vector<Item>& list) : kind(Kind::list), items(list.begin(), list.end()) {}
  template <class... Items>
  Value(const std::tuple<Items...>& fields)
      : Value(std::apply([](const auto&... all) { return tuple(all...); }, fields)) {}
  // NOLINTEND(google-explicit-constructor)

  template <class... Items>
  static Value tuple(const Items&... fields) {
    Value value;
    value.kind = Kind::tuple;
    (value.items.emplace_back(fields), ...);
    return value;
  }
  static Value dict(const std::vector<std::pair<std::string, Value>>& entries);

  const Value& operator[](size_t index) const { return items.at(index); }
  const Value& operator[](const std::string& name) const;

  bool has_tensor() const { return kind == Kind::tensor || kind == Kind::array; }

  // The same, with every tensor on `device`. A packed sequence keeps its batch sizes on the CPU.
  Value to(c10::Device device) const;
};

}  // namespace dpcheck
