// What the engine's tests share.
#pragma once

#include <ATen/ATen.h>

#include "dpcheck/value.h"
#include "engine/tensors/packed.h"
#include "support.h"

namespace dpcheck {

using Integers = std::vector<int64_t>;

inline at::Tensor integers(const Integers& values) { return at::tensor(values); }
inline at::Tensor reals(const std::vector<double>& values) { return at::tensor(values); }
inline std::vector<c10::Device> cpus(int count) { return {static_cast<size_t>(count), at::kCPU}; }

// No two entries are alike, so any that is misplaced shows.
inline at::Tensor numbered(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kDouble).view(shape);
}

inline Value of_kind(Value::Kind kind, Value value) {
  value.kind = kind;
  return value;
}

inline Value packed(const std::vector<at::Tensor>& rows) {
  return pack_rows(rows, of_kind(Value::Kind::packed, Value::tuple(Value(), Value(), Value(), Value())));
}

inline testing::AssertionResult same(const Value& got, const Value& wanted) {
  if (got.kind != wanted.kind || got.number != wanted.number || got.names != wanted.names ||
      got.items.size() != wanted.items.size()) {
    return testing::AssertionFailure() << "another kind, number, name or count of items";
  }
  if (got.has_tensor() && (got.tensor.dtype() != wanted.tensor.dtype() || !got.tensor.equal(wanted.tensor))) {
    return testing::AssertionFailure() << got.tensor << "\nand not\n" << wanted.tensor;
  }
  for (size_t i = 0; i < got.items.size(); ++i) {
    if (testing::AssertionResult result = same(got[i], wanted[i]); !result) return result << "\nin item " << i;
  }
  return testing::AssertionSuccess();
}

// Containers of tensors that all have `rows` along `axis`.
inline Value random_tree(Dice& dice, int64_t rows, int axis, int depth = 3) {
  if (depth == 0 || dice.between(0, 3) == 0) {
    Integers shape(dice.between(axis + 1, 3));
    for (int64_t& size : shape) size = dice.between(1, 4);
    shape[axis] = rows;
    return numbered(shape).to(dice.between(0, 1) == 0 ? at::kFloat : at::kLong);
  }
  Value tree;
  tree.kind = std::array{Value::Kind::tuple, Value::Kind::list, Value::Kind::dict}[dice.between(0, 2)];
  for (int left = dice.between(1, 3); left > 0; --left) {
    tree.items.push_back(random_tree(dice, rows, axis, depth - 1));
    if (tree.kind == Value::Kind::dict) tree.names.push_back("key" + std::to_string(left));
  }
  return tree;
}

}  // namespace dpcheck
