// A tagger with an output for every step.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct TaggerOptions {
  RecurrentOptions rnn;
  int64_t vocabulary;
  int64_t embedding;
  int64_t classes;
  bool total_length;
};

class Tagger : public torch::nn::Module {
 public:
  explicit Tagger(const TaggerOptions& options)
      : total_length_(options.total_length),
        embed_(register_module("embed", torch::nn::Embedding(options.vocabulary, options.embedding))),
        encoder_(register_module("encoder", std::make_shared<Recurrent>(options.embedding, options.rnn))),
        classify_(register_module("classify", torch::nn::Linear(options.rnn.width(), options.classes))) {}

  at::Tensor forward(const at::Tensor& tokens, const at::Tensor& lengths) {
    const PackedSequence packed = encoder_->forward(embed_(tokens), lengths).first;
    if (total_length_) return classify_(unpack(packed, tokens.size(1)));
    return classify_(std::get<0>(torch::nn::utils::rnn::pad_packed_sequence(packed, /*batch_first=*/true)));
  }

 private:
  bool total_length_;
  torch::nn::Embedding embed_;
  std::shared_ptr<Recurrent> encoder_;
  torch::nn::Linear classify_;
};

DPCHECK_SCENARIO(tagger) {
  const TaggerOptions options{RecurrentOptions{.bidirectional = true}.read(config),
                              config.integer("model.vocabulary", 50, 2), config.integer("model.embedding", 8),
                              config.integer("model.classes", 7, 2), config.flag("model.total_length", true)};
  require_memory(config, "model.vocabulary", {options.vocabulary, options.embedding});
  require_memory(config, "model.embedding", {4, options.embedding, options.rnn.width()});
  require_memory(config, "model.classes", {options.classes, options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<Tagger>(options); },
      .batches = Data(config).batches([=](int64_t length) {
        return Value::dict({{"tokens", torch::randint(1, options.vocabulary, {length})},
                            {"tags", torch::randint(options.classes, {length})}});
      }),
      .step =
          [](Wrapped& model, const Value& batch, c10::Device device) {
            const Value moved = batch.to(device);
            return sequence_loss(model(moved[0], moved[1]).tensor, moved[2].tensor);
          },
      .collate =
          [](const std::vector<Value>& examples) {
            return Value::tuple(stack_field(examples, "tokens"), field_lengths(examples, "tokens"),
                                stack_field(examples, "tags", kIgnored));
          },
      .inputs = {"tokens", "lengths"},
  };
}

}  // namespace
}  // namespace dpcheck::models
