// An encoder and a decoder that attends to it, trained with teacher forcing.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct EncoderDecoderOptions {
  RecurrentOptions rnn;
  int64_t vocabulary;
  int64_t embedding;
};

class EncoderDecoder : public torch::nn::Module {
 public:
  explicit EncoderDecoder(const EncoderDecoderOptions& options)
      : embed_(register_module("embed", torch::nn::Embedding(options.vocabulary, options.embedding))),
        encoder_(register_module("encoder", std::make_shared<Recurrent>(options.embedding, options.rnn))),
        decoder_(register_module("decoder", std::make_shared<Recurrent>(options.embedding, options.rnn))),
        generate_(register_module("generate", torch::nn::Linear(2 * options.rnn.width(), options.vocabulary))) {}

  at::Tensor forward(const at::Tensor& source, const at::Tensor& source_lengths, const at::Tensor& target,
                     const at::Tensor& target_lengths) {
    const auto [encoded, state] = encoder_->forward(embed_(source), source_lengths);
    const at::Tensor memory = unpack(encoded, source.size(1));
    const at::Tensor queries = unpack(decoder_->forward(embed_(target), target_lengths, state).first, target.size(1));
    const at::Tensor padding = padding_mask(source_lengths, source.size(1)).unsqueeze(1);
    const at::Tensor weights = queries.bmm(memory.transpose(1, 2)).masked_fill(padding, -1e9).softmax(2);
    return generate_(torch::cat({queries, weights.bmm(memory)}, 2));
  }

 private:
  torch::nn::Embedding embed_;
  std::shared_ptr<Recurrent> encoder_;
  std::shared_ptr<Recurrent> decoder_;
  torch::nn::Linear generate_;
};

DPCHECK_SCENARIO(encoder_decoder) {
  const EncoderDecoderOptions options{RecurrentOptions().read(config, /*may_look_ahead=*/false),
                                      config.integer("model.vocabulary", 40, 2), config.integer("model.embedding", 8)};
  require_memory(config, "model.vocabulary", {options.vocabulary, options.embedding + 2 * options.rnn.width()});
  require_memory(config, "model.embedding", {4, options.embedding, options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<EncoderDecoder>(options); },
      .batches = Data(config).batches([=](int64_t length) {
        const at::Tensor reply =
            torch::randint(1, options.vocabulary, {length + torch::randint(1, 4, {}).item<int64_t>()});
        return Value::dict({{"source", torch::randint(1, options.vocabulary, {length})},
                            {"target", reply.slice(0, 0, -1)},
                            {"following", reply.slice(0, 1)}});
      }),
      .step =
          [](Wrapped& model, const Value& batch, c10::Device device) {
            const Value moved = batch.to(device);
            return sequence_loss(model(moved[0], moved[1], moved[2], moved[3]).tensor, moved[4].tensor);
          },
      .collate =
          [](const std::vector<Value>& examples) {
            return Value::tuple(stack_field(examples, "source"), field_lengths(examples, "source"),
                                stack_field(examples, "target"), field_lengths(examples, "target"),
                                stack_field(examples, "following", kIgnored));
          },
      .inputs = {"source", "source_lengths", "target", "target_lengths"},
  };
}

}  // namespace
}  // namespace dpcheck::models
