// Walking a Value, and naming its parts as the user would write them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dpcheck/value.h"

namespace dpcheck {

// `ticket["text"]`, `track.points` or `output[0]`. Below an empty path, a name stands alone.
std::string child_path(const Value& parent, const std::string& path, size_t index);

// Visits a container before its items.
void visit(const Value& value, const std::string& path,
           const std::function<void(const Value&, const std::string&)>& visitor);

const Value* find(const Value& root, const std::string& path);

// The number of elements in its tensors, plus one for every other leaf.
int64_t count_elements(const Value& root);

// Applies the function to every tensor, including those inside objects.
Value map_tensors(const Value& value, const std::function<at::Tensor(const at::Tensor&)>& change);

// A copy of `value` with its items replaced.
Value with_items(const Value& value, std::vector<Value> items);
Value map_items(const Value& value, const std::function<Value(size_t index)>& new_item);
Value with_tensor(const Value& value, at::Tensor tensor);

// An integer tensor on the CPU for an integer or boolean tensor, or for a sequence of whole numbers; else undefined.
at::Tensor as_integers(const Value& value);

// The inverse of as_integers(): `integers` as the same kind of tensor or sequence as `value`.
Value with_integers(const Value& value, const at::Tensor& integers);

std::vector<int64_t> to_vector(const at::Tensor& integers);

// `[6, 0, 3, 5]` for a few integers, else the shape or the number of items.
std::string describe(const Value& value);

}  // namespace dpcheck
