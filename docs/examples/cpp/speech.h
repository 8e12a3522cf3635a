// A LibTorch model that knows nothing of dpcheck, and its scenario.
#pragma once

#include <dpcheck/dpcheck.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

struct Speech : torch::nn::Module {
  explicit Speech(bool state_on_cpu) : state_on_cpu(state_on_cpu) {}

  torch::Tensor forward(const torch::Tensor& frames, const torch::Tensor& lengths) {
    const auto packed = torch::nn::utils::rnn::pack_padded_sequence(frames, lengths.cpu(), true, false);
    const torch::Tensor state = torch::zeros({1, frames.size(0), 12}, state_on_cpu ? torch::kCPU : frames.device());
    return words(std::get<1>(gru->forward_with_packed_input(packed, state))[0]);
  }

  bool state_on_cpu;
  torch::nn::GRU gru = register_module("gru", torch::nn::GRU(6, 12));
  torch::nn::Linear words = register_module("words", torch::nn::Linear(12, 4));
};

inline dpcheck::Scenario speech_scenario(bool state_on_cpu) {
  dpcheck::Scenario scenario;
  scenario.model = [=] { return std::make_shared<Speech>(state_on_cpu); };
  scenario.inputs = {"frames", "lengths"};
  scenario.batches = [] {
    return std::vector{
        dpcheck::Value::tuple(torch::randn({8, 10, 6}), torch::randint(1, 11, {8}), torch::randint(4, {8}))};
  };
  scenario.step = [](dpcheck::Wrapped& model, const dpcheck::Value& batch, torch::Device device) {
    return torch::cross_entropy_loss(model(batch[0], batch[1]).tensor, batch[2].tensor.to(device));
  };
  return scenario;
}
