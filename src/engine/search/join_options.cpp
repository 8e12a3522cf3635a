#include "engine/search/join_options.h"

#include <ATen/ATen.h>

#include "engine/parallel/scatter_gather.h"
#include "engine/tensors/packed.h"
#include "engine/tensors/rough_match.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;

bool same_values(const Value& wanted, const Value& got) {
  if (wanted.kind != got.kind || wanted.items.size() != got.items.size()) return false;
  if (wanted.has_tensor()) return nearly_equal(wanted.tensor, got.tensor);
  if (wanted.kind == Kind::number) return std::abs(wanted.number - got.number) <= 1e-6 * std::abs(wanted.number);
  if (wanted.kind == Kind::packed) return same_values(unpack_rows(wanted), unpack_rows(got));
  return std::ranges::equal(wanted.items, got.items, same_values);
}

class Finder {
 public:
  Finder(const Split& split, c10::Device device, int64_t axis) : split_(split), device_(device), axis_(axis) {
    reductions_ = {{Join::How::same}, {Join::How::sum}, {Join::How::mean}};
    visit(split.whole, "", [&](const Value& value, const std::string& path) {
      if (!value.has_tensor() && !as_integers(value).defined()) return;
      using Weights = Join::Weights;
      for (const Weights weights :
           {Weights::not_negative, Weights::not_zero, Weights::total, Weights::total_less_one}) {
        reductions_.push_back({Join::How::mean, 0, weights, path});
      }
    });
  }

  Match match(const Value& whole, const std::vector<Value>& outputs, const std::string& path,
              std::map<std::string, Join>& joins) const {
    if (std::ranges::any_of(outputs, [&](const Value& output) { return output.kind != whole.kind; }))
      return Match::none;
    if (whole.kind == Kind::none) return Match::exact;
    const bool by_items =
        !whole.has_tensor() && whole.kind != Kind::packed && whole.kind != Kind::number && whole.kind != Kind::opaque &&
        std::ranges::all_of(outputs, [&](const Value& output) { return output.items.size() == whole.items.size(); });
    if (by_items) {
      if (whole.kind == Kind::object) joins[path] = {Join::How::fields};
      Match worst = Match::exact;
      for (size_t i = 0; i < whole.items.size() && worst != Match::none; ++i) {
        worst = std::min(worst, match(whole[i], column(outputs, i), child_path(whole, path, i), joins));
      }
      return worst;
    }
    for (Join join : options(whole)) {
      if (!rebuilds(whole, outputs, join)) continue;
      // The wrapper joins only tensors, and only on GPUs.
      const bool gatherable = whole.kind == Kind::tensor && (device_.is_cpu() || !whole.tensor.is_cpu());
      if (join.reduces() && outputs.front().has_tensor()) join.dims = outputs.front().tensor.dim();
      if (!gatherable || join != Join{Join::How::rows, static_cast<int>(axis_)}) joins[path] = join;
      return Match::exact;
    }
    const bool is_statistic = whole.kind == Kind::number || (whole.has_tensor() && whole.tensor.numel() == 1);
    if (is_statistic) joins[path] = {Join::How::mean};
    return is_statistic ? Match::but_for_scalars : Match::none;
  }

 private:
  std::vector<Join> options(const Value& whole) const {
    if (whole.kind == Kind::packed) return {{Join::How::packed}};
    if (whole.kind == Kind::opaque) return {{Join::How::same}};
    if (!whole.items.empty()) return {{Join::How::list}};
    std::vector<Join> found;
    for (int axis = 0; whole.has_tensor() && axis < whole.tensor.dim(); ++axis) {
      found.insert(axis == axis_ ? found.begin() : found.end(), {Join::How::rows, axis});
      found.push_back({Join::How::interleave, axis});
    }
    found.insert(found.end(), reductions_.begin(), reductions_.end());
    return found;
  }

  bool rebuilds(const Value& whole, const std::vector<Value>& outputs, const Join& join) const {
    if (join.how == Join::How::same) {
      return std::ranges::all_of(outputs, [&](const Value& output) { return same_values(whole, output); });
    }
    // Shapes first: a C++ exception for every misfit would take longer than the model.
    if (whole.has_tensor() && !std::ranges::all_of(outputs, [&](const Value& output) {
          std::vector<int64_t> shape = output.tensor.sizes().vec();
          if (!join.reduces() && join.axis < std::ssize(shape)) shape[join.axis] = whole.tensor.size(join.axis);
          return whole.tensor.sizes() == shape;
        })) {
      return false;
    }
    try {
      return same_values(whole, join_one(outputs, split_, join, device_));
    } catch (const std::exception&) {
      return false;
    }
  }

  const Split& split_;
  c10::Device device_;
  int64_t axis_;
  std::vector<Join> reductions_;
};

}  // namespace

Match find_joins(const Value& whole, const std::vector<Value>& outputs, const Split& split, c10::Device device,
                 int64_t axis, std::map<std::string, Join>& joins) {
  return Finder(split, device, axis).match(whole, outputs, "output", joins);
}

}  // namespace dpcheck
