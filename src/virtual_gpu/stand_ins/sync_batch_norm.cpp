// The five CUDA-only steps of SyncBatchNorm. Statistics are per channel, and float32 for 16-bit inputs.
#include <ATen/ops/full.h>
#include <ATen/ops/var_mean.h>

#include <vector>

#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

std::vector<int64_t> all_but_channels(const Tensor& input) {
  std::vector<int64_t> axes{0};
  for (int64_t axis = 2; axis < input.dim(); ++axis) axes.push_back(axis);
  return axes;
}

/// One value for each channel, shaped to broadcast over `input`.
Tensor spread(const Tensor& values, const Tensor& input) {
  std::vector<int64_t> shape(input.dim(), 1);
  shape.at(1) = -1;
  return values.reshape(shape);
}

Tensor centred(const Tensor& input, const Tensor& mean) { return widened(input).sub(spread(mean, input)); }

Tensor gain(const Tensor& inverse_deviation, const Optional& weight) {
  return present(weight) ? inverse_deviation.mul(*weight) : inverse_deviation;
}

void follow(const Optional& running, const Tensor& value, double momentum) {
  if (present(running)) running->copy_(running->to(value.scalar_type()).lerp(value, momentum));
}

std::tuple<Tensor, Tensor> local_statistics(const Tensor& input, double epsilon) {
  const auto [variance, mean] = at::var_mean(widened(input), all_but_channels(input), /*unbiased=*/false);
  return {mean, variance.add(epsilon).rsqrt()};
}

// `means` and `inverse_deviations` have a row for each rank.
std::tuple<Tensor, Tensor> pooled_statistics(const Tensor& /*input*/, const Tensor& means,
                                             const Tensor& inverse_deviations, const Optional& running_mean,
                                             const Optional& running_variance, double momentum, double epsilon,
                                             const Tensor& counts) {
  const Tensor weights = counts.to(means.scalar_type()).reshape({-1, 1});
  const Tensor total = weights.sum();
  const Tensor mean = means.mul(weights).sum(0).div(total);
  const Tensor within = inverse_deviations.pow(-2).sub(epsilon).masked_fill(weights.eq(0), 0);
  const Tensor squares = within.add(means.sub(mean).square()).mul(weights).sum(0);
  follow(running_mean, mean, momentum);
  follow(running_variance, squares.div(total.sub(1)), momentum);
  return {mean, squares.div(total).add(epsilon).rsqrt()};
}

std::tuple<Tensor, Tensor> evenly_pooled_statistics(const Tensor& input, const Tensor& means,
                                                    const Tensor& inverse_deviations, const Optional& running_mean,
                                                    const Optional& running_variance, double momentum, double epsilon,
                                                    int64_t count) {
  return pooled_statistics(input, means, inverse_deviations, running_mean, running_variance, momentum, epsilon,
                           at::full({means.size(0)}, count, means.options()));
}

Tensor normalise(const Tensor& input, const Optional& weight, const Optional& bias, const Tensor& mean,
                 const Tensor& inverse_deviation, double /*epsilon*/) {
  const Tensor output = centred(input, mean).mul_(spread(gain(inverse_deviation, weight), input));
  if (present(bias)) output.add_(spread(*bias, input));
  return output.to(input.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor, Tensor> gradient_sums(const Tensor& gradient, const Tensor& input,
                                                         const Tensor& mean, const Tensor& inverse_deviation,
                                                         const Optional& weight, bool for_input, bool for_weight,
                                                         bool for_bias) {
  const auto axes = all_but_channels(input);
  const Tensor sum = widened(gradient).sum(axes);
  const Tensor moment = centred(input, mean).mul_(gradient).sum(axes);
  const at::ScalarType dtype = present(weight) ? weight->scalar_type() : sum.scalar_type();
  return {for_input ? sum : Tensor(), for_input ? moment : Tensor(),
          for_weight ? moment.mul(inverse_deviation).to(dtype) : Tensor(), for_bias ? sum.to(dtype).clone() : Tensor()};
}

Tensor input_gradient(const Tensor& gradient, const Tensor& input, const Tensor& mean, const Tensor& inverse_deviation,
                      const Optional& weight, const Tensor& sum, const Tensor& moment, const Tensor& counts) {
  const Tensor total = counts.sum();
  const Tensor slope = moment.mul(inverse_deviation.square()).div(total);
  const Tensor explained = centred(input, mean).mul_(spread(slope, input)).add_(spread(sum.div(total), input));
  return widened(gradient).sub(explained).mul_(spread(gain(inverse_deviation, weight), input)).to(input.scalar_type());
}

}  // namespace

void install_sync_batch_norm(torch::Library& cuda) {
  cuda.impl("batch_norm_stats", &local_statistics);
  cuda.impl("batch_norm_gather_stats", &evenly_pooled_statistics);
  cuda.impl("batch_norm_gather_stats_with_counts", &pooled_statistics);
  cuda.impl("batch_norm_elemt", &normalise);
  cuda.impl("batch_norm_backward_reduce", &gradient_sums);
  cuda.impl("batch_norm_backward_elemt", &input_gradient);
}

}  // namespace dpcheck::virtual_gpu
