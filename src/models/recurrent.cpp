#include "models/recurrent.h"

#include "models/data.h"

namespace dpcheck::models {
namespace {

constexpr int64_t kMostLayers = 1000;

template <class Options>
Options configured(int64_t inputs, const RecurrentOptions& options) {
  return Options(inputs, options.hidden)
      .num_layers(options.layers)
      .bidirectional(options.bidirectional)
      .dropout(options.layers > 1 ? options.dropout : 0);
}

}  // namespace

RecurrentOptions RecurrentOptions::read(const Config& config, bool may_look_ahead) const {
  RecurrentOptions read{config.choice("model.cell", {"lstm", "gru", "rnn"}), config.integer("model.hidden", hidden),
                        config.integer("model.layers", layers),
                        may_look_ahead && config.flag("model.bidirectional", bidirectional),
                        config.number("model.dropout", dropout, 0, 0.99)};
  if (read.layers > kMostLayers) config.refuse("model.layers", "`model.layers` is 1000 at most");
  require_memory(config, "model.hidden", {8, read.layers, read.width(), read.width()});
  return read;
}

Recurrent::Recurrent(int64_t inputs, const RecurrentOptions& options) : options_(options) {
  namespace nn = torch::nn;
  if (options.cell == "lstm") lstm_ = register_module("lstm", nn::LSTM(configured<nn::LSTMOptions>(inputs, options)));
  if (options.cell == "gru") gru_ = register_module("gru", nn::GRU(configured<nn::GRUOptions>(inputs, options)));
  if (options.cell == "rnn") rnn_ = register_module("rnn", nn::RNN(configured<nn::RNNOptions>(inputs, options)));
}

std::pair<PackedSequence, State> Recurrent::forward(const at::Tensor& inputs, const at::Tensor& lengths,
                                                    const State& state) {
  const PackedSequence packed = torch::nn::utils::rnn::pack_padded_sequence(inputs, lengths.cpu(), true, false);
  if (lstm_) {
    std::optional<std::tuple<at::Tensor, at::Tensor>> initial;
    if (!state.empty()) initial.emplace(state[0], state[1]);
    auto [outputs, last] = lstm_->forward_with_packed_input(packed, initial);
    return {outputs, {std::get<0>(last), std::get<1>(last)}};
  }
  const at::Tensor initial = state.empty() ? at::Tensor() : state[0];
  auto [outputs, last] =
      gru_ ? gru_->forward_with_packed_input(packed, initial) : rnn_->forward_with_packed_input(packed, initial);
  return {outputs, {last}};
}

at::Tensor Recurrent::summary(const State& state) const {
  return state[0].slice(0, -options_.directions()).transpose(0, 1).flatten(1);
}

State zero_state(const RecurrentOptions& options, int64_t rows, const at::TensorOptions& where) {
  State state(options.cell == "lstm" ? 2 : 1);
  for (at::Tensor& part : state)
    part = torch::zeros({options.layers * options.directions(), rows, options.hidden}, where);
  return state;
}

at::Tensor unpack(const PackedSequence& packed, int64_t width) {
  return std::get<0>(torch::nn::utils::rnn::pad_packed_sequence(packed, true, 0, width));
}

at::Tensor padding_mask(const at::Tensor& lengths, int64_t width) {
  return torch::arange(width, lengths.options()) >= lengths.unsqueeze(1);
}

}  // namespace dpcheck::models
