// The fused gate arithmetic that LSTMCell and GRUCell use on CUDA. Each forward leaves what its backward needs in a
// workspace, whose shape is CUDA's.
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

Tensor biased(const Tensor& gates, const Optional& bias) { return present(bias) ? gates.add(*bias) : gates; }

// The arithmetic below would broadcast and promote where CUDA's kernel insists on a match.
void check_state(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state, int64_t gate_count) {
  TORCH_CHECK(input_gates.dim() == 2 && input_gates.sizes() == hidden_gates.sizes() && state.dim() == 2 &&
                  state.numel() * gate_count == input_gates.numel(),
              "Expected gates and state of matching sizes, but got ", input_gates.sizes(), ", ", hidden_gates.sizes(),
              " and ", state.sizes());
  TORCH_CHECK(state.scalar_type() == input_gates.scalar_type(), "expected scalar type ", input_gates.scalar_type(),
              " but found ", state.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& old_cell,
                                        const Optional& input_bias, const Optional& hidden_bias) {
  check_state(input_gates, hidden_gates, old_cell, 4);
  const Tensor workspace = biased(input_gates, input_bias).add(biased(hidden_gates, hidden_bias));
  const auto gates = workspace.chunk(4, 1);
  const Tensor admit = gates[0].sigmoid_();
  const Tensor retain = gates[1].sigmoid_();
  const Tensor candidate = gates[2].tanh_();
  const Tensor emit = gates[3].sigmoid_();
  const Tensor cell = retain.mul(old_cell).addcmul_(admit, candidate);
  return {cell.tanh().mul_(emit), cell, workspace};
}

std::tuple<Tensor, Tensor, Tensor> lstm_backward(const Optional& hidden_gradient, const Optional& cell_gradient,
                                                 const Tensor& old_cell, const Tensor& cell, const Tensor& workspace,
                                                 bool has_bias) {
  if (!present(hidden_gradient) && !present(cell_gradient)) return {};
  const auto gates = workspace.chunk(4, 1);
  const Tensor& admit = gates[0];
  const Tensor& retain = gates[1];
  const Tensor& candidate = gates[2];
  const Tensor& emit = gates[3];
  const Tensor squashed = cell.tanh();
  const Tensor d_hidden = present(hidden_gradient) ? *hidden_gradient : at::zeros_like(cell);
  const Tensor d_cell = biased(at::tanh_backward(d_hidden.mul(emit), squashed), cell_gradient);
  const Tensor d_gates =
      at::cat({at::sigmoid_backward(d_cell.mul(candidate), admit), at::sigmoid_backward(d_cell.mul(old_cell), retain),
               at::tanh_backward(d_cell.mul(admit), candidate), at::sigmoid_backward(d_hidden.mul(squashed), emit)},
              1);
  return {d_gates, d_cell.mul(retain), has_bias ? d_gates.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor> gru(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& old_hidden,
                               const Optional& input_bias, const Optional& hidden_bias) {
  check_state(input_gates, hidden_gates, old_hidden, 3);
  const auto from_input = biased(input_gates, input_bias).chunk(3, 1);
  const auto from_hidden = biased(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = from_input[0].add(from_hidden[0]).sigmoid_();
  const Tensor retain = from_input[1].add(from_hidden[1]).sigmoid_();
  const Tensor candidate = from_input[2].addcmul(reset, from_hidden[2]).tanh_();
  const Tensor hidden = candidate.addcmul(retain, old_hidden.sub(candidate));
  return {hidden, at::cat({reset, retain, candidate, old_hidden, from_hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_backward(const Tensor& gradient, const Tensor& workspace,
                                                                bool has_bias) {
  const auto saved = workspace.chunk(5, 1);
  const Tensor& reset = saved[0];
  const Tensor& retain = saved[1];
  const Tensor& candidate = saved[2];
  const Tensor& old_hidden = saved[3];
  const Tensor& recalled = saved[4];
  const Tensor d_old_hidden = gradient.mul(retain);
  const Tensor d_candidate = at::tanh_backward(gradient.sub(d_old_hidden), candidate);
  const Tensor d_retain = at::sigmoid_backward(gradient.mul(old_hidden.sub(candidate)), retain);
  const Tensor d_reset = at::sigmoid_backward(d_candidate.mul(recalled), reset);
  const Tensor d_input = at::cat({d_reset, d_retain, d_candidate}, 1);
  const Tensor d_hidden = at::cat({d_reset, d_retain, d_candidate.mul(reset)}, 1);
  return {d_input, d_hidden, d_old_hidden, has_bias ? d_input.sum(0) : Tensor(), has_bias ? d_hidden.sum(0) : Tensor()};
}

}  // namespace

void install_cells(torch::Library& cuda) {
  cuda.impl("_thnn_fused_lstm_cell", &lstm);
  cuda.impl("_thnn_fused_lstm_cell_backward_impl", &lstm_backward);
  cuda.impl("_thnn_fused_gru_cell", &gru);
  cuda.impl("_thnn_fused_gru_cell_backward", &gru_backward);
}

}  // namespace dpcheck::virtual_gpu
