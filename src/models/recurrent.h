#pragma once

#include <torch/nn/modules/rnn.h>

#include "dpcheck/dpcheck.h"

namespace dpcheck::models {

struct RecurrentOptions {
  std::string cell = "lstm";
  int64_t hidden = 16;
  int64_t layers = 1;
  bool bidirectional = false;
  double dropout = 0;

  // `cell`, `hidden`, `layers`, `dropout` and, where it can be chosen, `bidirectional`.
  RecurrentOptions read(const Config& config, bool may_look_ahead = true) const;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t width() const { return hidden * directions(); }
};

// One tensor of (layers x directions, rows, hidden), or two for an LSTM. Empty means zeros.
using State = std::vector<at::Tensor>;

// An LSTM, a GRU or a plain RNN over packed sequences.
class Recurrent : public torch::nn::Module {
 public:
  Recurrent(int64_t inputs, const RecurrentOptions& options);

  // `inputs` is (rows, time, features), in any order of lengths.
  std::pair<PackedSequence, State> forward(const at::Tensor& inputs, const at::Tensor& lengths,
                                           const State& state = {});

  // The top layer's last state, both directions side by side.
  at::Tensor summary(const State& state) const;

 private:
  RecurrentOptions options_;
  torch::nn::LSTM lstm_{nullptr};
  torch::nn::GRU gru_{nullptr};
  torch::nn::RNN rnn_{nullptr};
};

State zero_state(const RecurrentOptions& options, int64_t rows, const at::TensorOptions& where);

// (rows, width, features)
at::Tensor unpack(const PackedSequence& packed, int64_t width);

// (rows, width), true behind each row's end.
at::Tensor padding_mask(const at::Tensor& lengths, int64_t width);

}  // namespace dpcheck::models
