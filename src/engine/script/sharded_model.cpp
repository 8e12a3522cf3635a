#include "engine/script/sharded_model.h"

#include <ATen/ATen.h>

#include "engine/parallel/collectives.h"
#include "engine/tensors/digest.h"
#include "engine/tensors/nudge.h"

namespace dpcheck {
namespace {

// How many of the first `ranks` ranks have a copy of that.
int64_t count_holders(const ShardLayout& layout, const PiecePlace& place, size_t ranks) {
  int64_t count = 0;
  for (size_t rank = 0; rank < ranks; ++rank) {
    count += std::ranges::count_if(layout.ranks[rank], [&](const PiecePlace& other) {
      return other.target == place.target && other.identity() == place.identity();
    });
  }
  return count;
}

double largest(const at::Tensor& tensor) { return tensor.numel() == 0 ? 0 : tensor.abs().max().item<double>(); }

// Ranks that each compute a copy's gradient may round differently on real GPUs.
double rounding_of(at::ScalarType dtype) { return dtype == at::kDouble ? 1e-9 : dtype == at::kFloat ? 1e-4 : 3e-2; }

}  // namespace

ShardedModel::ShardedModel(const TrialContext& context, ShardLayout found)
    : context_(context), found_(std::move(found)) {
  if (context.trial.has_ranks()) {
    dealt_ = dealt_anew(found_, context.trial);
    return;
  }
  Pieces whole;
  for (const auto& [name, shape] : found_.targets) whole.push_back({name, shape});
  dealt_ = one_rank_layout(whole);
}

void ShardedModel::fill(const Pieces& own, const std::vector<Pieces>& first_run, at::ScalarType computed_in) const {
  const at::NoGradGuard no_grad;
  for (size_t index = 0; index < own.size(); ++index) {
    const PiecePlace& place = own_places().at(index);
    if (place.target < 0) continue;
    const at::Tensor& values = own[index].values;
    const at::Tensor whole = at::empty(found_.targets[place.target].shape, values.options().device(at::kCPU));
    // In reverse order, so that where copies differ, the first rank's is written last.
    for (size_t rank = first_run.size(); rank-- > 0;) {
      for (size_t other = 0; other < first_run[rank].size(); ++other) {
        if (const PiecePlace& there = found_.ranks.at(rank).at(other); there.target == place.target)
          there.put(whole, first_run[rank][other].values);
      }
    }
    if (const int seed = context_.trial.nudge) nudge({{"", whole}}, seed + 64 * place.target, computed_in);
    values.variable_data().copy_(place.take(whole).reshape(values.sizes()));
  }
}

void ShardedModel::record_gradients(const Pieces& own, const GroupPtr& world, StepSummary& summary) const {
  const at::NoGradGuard no_grad;
  const Trial& trial = context_.trial;
  const auto options = own.front().values.options().device(at::kCUDA);
  const auto summed = [&](const at::Tensor& tensor) {
    const Intercepting on(true);  // for the roll call
    if (world) sum_in_place(world, tensor);
    return tensor;
  };
  std::map<int, size_t> held;
  at::Tensor has_gradient = at::zeros({std::ssize(dealt_.targets)}, at::kInt);
  for (size_t index = 0; index < own.size(); ++index) {
    const int target = own_places().at(index).target;
    if (target >= 0 && own[index].gradient) has_gradient[held.emplace(target, index).first->first] = 1;
  }
  has_gradient = summed(has_gradient.to(options.device())).cpu();

  const std::optional<double> join = trial.number_of(repair::kJoinCopies);
  const at::ScalarType dtype = trial.precision == Precision::float64 ? at::kDouble : at::kFloat;
  std::map<std::string, std::pair<double, double>> distances;  // of this rank's copy from the first, and that's size
  double scale = 0;
  for (int target = 0; target < std::ssize(dealt_.targets); ++target) {
    if (has_gradient[target].item<int>() == 0) continue;
    const auto& [name, shape] = dealt_.targets[target];
    const auto place = std::ranges::find(own_places(), target, &PiecePlace::target);
    const at::Tensor gradient =
        held.contains(target) ? own[held[target]].gradient.value_or(at::Tensor()).to_dense().to(options.device(), dtype)
                              : at::Tensor();
    const auto gathered = [&](bool takes_part, int64_t divisor) {
      const at::Tensor whole = at::zeros(shape, options.dtype(dtype));
      if (gradient.defined() && takes_part) place->put(whole, divisor == 1 ? gradient : gradient / divisor);
      return summed(whole);
    };
    const bool holds = place != own_places().end();
    at::Tensor whole = gathered(holds && count_holders(dealt_, *place, context_.placement.rank) == 0, 1);
    const double size = largest(whole);
    scale = std::max(scale, size);
    if (join && world) {
      const at::Tensor mean = gathered(holds, holds ? count_holders(dealt_, *place, dealt_.ranks.size()) : 1);
      if (largest(mean - whole) > rounding_of(dtype) * size) whole = mean * *join;
    } else if (holds && world) {
      const at::Tensor first = place->take(whole);
      distances[name] = {largest(gradient.defined() ? first - gradient.reshape(first.sizes()) : first), size};
    }
    if (trial.has(repair::kMeanOfRanks) && !trial.has_ranks()) whole /= trial.divisor_of(name);
    if (context_.placement.rank == 0 && !trial.has(Probe::printed))
      context_.writer.add_gradient(context_.log.step, name, whole);
  }
  const double rounding = rounding_of(own.front().values.scalar_type());
  for (const auto& [name, apart] : distances) {
    if (apart.first > rounding * std::max(apart.second, 1e-2 * scale))
      summary.digests["the gradient of `" + name + "`"] = context_.placement.rank;
  }
}

}  // namespace dpcheck
