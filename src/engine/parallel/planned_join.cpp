#include <ATen/ATen.h>

#include <numeric>

#include "engine/parallel/planned_split.h"
#include "engine/parallel/scatter_gather.h"
#include "engine/tensors/packed.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;

// Removes the filler rows from a replica's output. A row may span several neighbouring entries along the axis.
at::Tensor drop_filler(const at::Tensor& output, const ShardRows& shard, int64_t axis) {
  if (shard.own.size() == shard.rows.size()) return output;
  const at::Tensor own = at::tensor(shard.own).to(output.device());
  return output.unflatten(axis, {std::ssize(shard.rows), -1}).index_select(axis, own).flatten(axis, axis + 1);
}

double weight_of(const Split& split, size_t shard, const Join& join) {
  const ShardRows& rows = split.layout[shard];
  if (join.weights == Join::Weights::rows) return static_cast<double>(rows.end - rows.begin);
  const Value* guide = find(split.shards[shard], join.guide);
  TORCH_CHECK(guide != nullptr, "the call has no argument `", join.guide, "`");
  at::Tensor counts = guide->has_tensor() ? guide->tensor : as_integers(*guide);
  if (join.weights == Join::Weights::total_less_one) counts = counts.to(at::kDouble) - 1;
  if (join.weights == Join::Weights::not_negative) counts = counts >= 0;
  if (join.weights == Join::Weights::not_zero) counts = counts != 0;
  return counts.sum().item<double>();
}

Value reduce(const std::vector<Value>& outputs, const Split& split, const Join& join, c10::Device device) {
  std::vector<double> weights;
  weights.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    weights.push_back(join.how == Join::How::sum ? 1 : weight_of(split, i, join));
  const double divisor = join.how == Join::How::sum ? 1 : std::accumulate(weights.begin(), weights.end(), 0.0);
  Value total = outputs.front();
  total.number = 0;
  total.tensor = at::Tensor();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (weights[i] == 0) continue;  // its mean is 0/0
    total.number += outputs[i].number * weights[i] / divisor;
    if (!total.has_tensor()) continue;
    at::Tensor part = outputs[i].tensor.to(device);
    if (join.how == Join::How::mean) part = part * (weights[i] / divisor);
    total.tensor = total.tensor.defined() ? total.tensor + part : part;
  }
  return total;
}

Value join_at(const std::vector<Value>& outputs, const std::string& path, const Split& split, const SplitPlan& plan,
              c10::Device device, int64_t axis) {
  const Value& first = outputs.front();
  auto named = plan.joins.find(path);
  if (named != plan.joins.end() && named->second.dims >= 0 && first.has_tensor() &&
      first.tensor.dim() != named->second.dims)
    named = plan.joins.end();
  if (named != plan.joins.end() && named->second.how != Join::How::fields) {
    return join_one(outputs, split, named->second, device);
  }
  if (first.items.empty() || (first.kind == Kind::object && named == plan.joins.end())) {
    const bool has_rows = first.kind == Kind::tensor && first.tensor.dim() > axis && plan.filler != Filler::none;
    return has_rows ? join_one(outputs, split, {.axis = static_cast<int>(axis)}, device)
                    : gather(outputs, device, axis);
  }
  return map_items(first, [&](size_t i) {
    return join_at(column(outputs, i), child_path(first, path, i), split, plan, device, axis);
  });
}

}  // namespace

Value join_one(const std::vector<Value>& outputs, const Split& split, const Join& join, c10::Device device) {
  const Value& first = outputs.front();
  const c10::Device home = first.has_tensor() && first.tensor.is_cpu() ? first.tensor.device() : device;
  if (join.how == Join::How::same) return first;
  if (join.reduces()) return reduce(outputs, split, join, home);

  std::vector<at::Tensor> parts;
  std::vector<Value> items;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ShardRows& shard = split.layout[i];
    if (join.how == Join::How::rows) {
      parts.push_back(drop_filler(outputs[i].tensor, shard, join.axis).to(home));
    } else if (join.how == Join::How::interleave) {
      const at::Tensor by_time = outputs[i].tensor.unflatten(join.axis, {-1, std::ssize(shard.rows)});
      parts.push_back(drop_filler(by_time, shard, join.axis + 1).to(home));
    } else if (join.how == Join::How::packed) {
      const std::vector<at::Tensor> rows = unpack_rows(outputs[i]);
      for (const int64_t own : shard.own) parts.push_back(rows.at(own).to(device));
    } else {
      for (const int64_t own : shard.own) items.push_back(outputs[i][own].to(device));
    }
  }
  if (join.how == Join::How::list) return with_items(first, std::move(items));
  if (join.how == Join::How::packed) return pack_rows(parts, first);
  if (join.how == Join::How::rows) return with_tensor(first, at::cat(parts, join.axis));
  return with_tensor(first, at::cat(parts, join.axis + 1).flatten(join.axis, join.axis + 1));
}

Value join_by_plan(const std::vector<Value>& outputs, const Split& split, const SplitPlan& plan, c10::Device device,
                   int64_t axis) {
  return join_at(outputs, "output", split, plan, device, axis);
}

}  // namespace dpcheck
