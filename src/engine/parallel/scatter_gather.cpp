#include "engine/parallel/scatter_gather.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;

bool is_container(const Value& value) {
  return value.kind == Kind::tuple || value.kind == Kind::list || value.kind == Kind::dict ||
         value.kind == Kind::packed;
}

at::Tensor gather_tensors(const std::vector<Value>& outputs, c10::Device device, int64_t axis) {
  const bool scalars = axis == 0 && std::ranges::all_of(outputs, [](const Value& output) {
                         return output.kind == Kind::tensor && output.tensor.dim() == 0;
                       });
  std::vector<at::Tensor> parts;
  for (const Value& output : outputs) {
    TORCH_CHECK(output.kind == Kind::tensor, "gather got a tensor from one replica and none from another");
    TORCH_CHECK(device.is_cpu() || !output.tensor.is_cpu(), "gather cannot take a tensor that lies on the CPU");
    parts.push_back((scalars ? output.tensor.view({1}) : output.tensor).to(device));
    // Checked here, since `cat` accepts an empty 1-D tensor beside tensors of any shape.
    TORCH_CHECK(parts.back().dim() == parts.front().dim(), "gather got shapes ", parts.front().sizes(), " and ",
                parts.back().sizes());
  }
  return at::cat(parts, axis);
}

}  // namespace

std::vector<Value> scatter(const Value& value, const std::vector<c10::Device>& devices, int64_t axis) {
  std::vector<Value> shards;
  if (value.kind == Kind::tensor) {
    for (const at::Tensor& chunk : value.tensor.chunk(static_cast<int64_t>(devices.size()), axis)) {
      // A copy to another GPU is dense, and the first GPU keeps its view.
      const c10::Device device = devices[shards.size()];
      const bool stays = chunk.device() == device && (shards.empty() || device.is_cpu());
      shards.push_back(with_tensor(value, chunk.to(device, chunk.scalar_type(), false, /*copy=*/!stays)));
    }
    return shards;
  }
  if (!is_container(value) || value.items.empty()) {
    shards.assign(devices.size(), value);
    return shards;
  }

  shards.assign(devices.size(), with_items(value, {}));
  for (const Value& item : value.items) {
    std::vector<Value> parts = scatter(item, devices, axis);
    shards.resize(std::min(shards.size(), parts.size()));
    for (size_t i = 0; i < shards.size(); ++i) shards[i].items.push_back(std::move(parts[i]));
  }
  return shards;
}

Value gather(const std::vector<Value>& outputs, c10::Device device, int64_t axis) {
  const Value& first = outputs.at(0);
  if (first.kind == Kind::none) return first;
  if (first.kind == Kind::tensor) return with_tensor(first, gather_tensors(outputs, device, axis));
  TORCH_CHECK(is_container(first), "gather can join only tensors and containers of them");
  for (const Value& output : outputs) {
    TORCH_CHECK(output.items.size() == first.items.size(), "the replicas returned different numbers of items");
  }
  return map_items(first, [&](size_t i) { return gather(column(outputs, i), device, axis); });
}

std::vector<int64_t> chunk_sizes(int64_t rows, int64_t parts) {
  const int64_t size = (rows + parts - 1) / parts;
  std::vector<int64_t> sizes;
  for (int64_t left = rows; left > 0; left -= size) sizes.push_back(std::min(size, left));
  return sizes;
}

std::vector<Value> column(const std::vector<Value>& values, size_t index) {
  std::vector<Value> items;
  items.reserve(values.size());
  const Value& first = values.front();
  for (const Value& value : values)
    items.push_back(first.kind == Kind::dict ? value[first.names[index]] : value[index]);
  return items;
}

}  // namespace dpcheck
