// A hierarchical attention network: words to sentences, then sentences, put in order by an index table, to documents.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct HanOptions {
  RecurrentOptions rnn;
  int64_t vocabulary;
  int64_t embedding;
  int64_t classes;
  int64_t words;
  bool order_in_batch;  // the table numbers sentences through the whole batch, not inside each document
};

class AttentiveEncoder : public torch::nn::Module {
 public:
  AttentiveEncoder(int64_t inputs, const RecurrentOptions& options)
      : rnn_(register_module("rnn", std::make_shared<Recurrent>(inputs, options))),
        project_(register_module("project", torch::nn::Linear(options.width(), options.width()))),
        score_(register_module("score", torch::nn::Linear(options.width(), 1))) {}

  at::Tensor forward(const at::Tensor& inputs, const at::Tensor& lengths) {
    const at::Tensor states = unpack(rnn_->forward(inputs, lengths).first, inputs.size(1));
    const at::Tensor padding = padding_mask(lengths, inputs.size(1)).unsqueeze(2);
    return (score_(project_(states).tanh()).masked_fill(padding, -1e9).softmax(1) * states).sum(1);
  }

 private:
  std::shared_ptr<Recurrent> rnn_;
  torch::nn::Linear project_;
  torch::nn::Linear score_;
};

at::Tensor first_sentences(const at::Tensor& order) {
  return order.size(1) * torch::arange(order.size(0), order.options()).unsqueeze(1);
}

class Han : public torch::nn::Module {
 public:
  explicit Han(const HanOptions& options)
      : order_in_batch_(options.order_in_batch),
        embed_(register_module("embed", torch::nn::Embedding(options.vocabulary, options.embedding))),
        sentence_(register_module("sentence", std::make_shared<AttentiveEncoder>(options.embedding, options.rnn))),
        document_(register_module("document", std::make_shared<AttentiveEncoder>(options.rnn.width(), options.rnn))),
        classify_(register_module("classify", torch::nn::Linear(options.rnn.width(), options.classes))) {}

  at::Tensor forward(const at::Tensor& words, const at::Tensor& word_counts, const at::Tensor& order,
                     const at::Tensor& sentence_counts) {
    const at::Tensor sentences = sentence_->forward(embed_(words.flatten(0, 1)), word_counts.flatten());
    const at::Tensor places = order_in_batch_ ? order : order + first_sentences(order);
    const at::Tensor documents = sentences.index({places});
    return classify_(document_->forward(documents, sentence_counts));
  }

 private:
  bool order_in_batch_;
  torch::nn::Embedding embed_;
  std::shared_ptr<AttentiveEncoder> sentence_;
  std::shared_ptr<AttentiveEncoder> document_;
  torch::nn::Linear classify_;
};

DPCHECK_SCENARIO(attention_network) {
  const HanOptions options{RecurrentOptions{.hidden = 8, .bidirectional = true}.read(config),
                           config.integer("model.vocabulary", 50, 2),
                           config.integer("model.embedding", 8),
                           config.integer("model.classes", 4, 2),
                           config.integer("data.words", 6),
                           config.choice("model.order", {"document", "batch"}) == "batch"};
  const Data data(config, 8, 2, 4);
  require_memory(config, "model.vocabulary", {options.vocabulary, options.embedding});
  require_memory(config, "model.embedding", {4, options.embedding, options.rnn.width()});
  require_memory(config, "model.classes", {options.classes, options.rnn.width()});
  require_memory(config, "data.words", {options.words, data.steps()});
  return {
      .model = [=] { return std::make_shared<Han>(options); },
      .batches = data.batches([=](int64_t sentences) {
        return Value::dict({{"words", torch::randint(1, options.vocabulary, {sentences, options.words})},
                            {"word_counts", torch::randint(1, options.words + 1, {sentences})},
                            {"order", torch::randperm(sentences)},
                            {"label", torch::randint(options.classes, {})}});
      }),
      .step =
          [](Wrapped& model, const Value& batch, c10::Device device) {
            const Value moved = batch.to(device);
            return at::cross_entropy_loss(model(moved[0], moved[1], moved[2], moved[3]).tensor, moved[4].tensor);
          },
      .collate =
          [=](const std::vector<Value>& examples) {
            const at::Tensor order = stack_field(examples, "order");
            return Value::tuple(stack_field(examples, "words"), stack_field(examples, "word_counts", 1),
                                options.order_in_batch ? order + first_sentences(order) : order,
                                field_lengths(examples, "words"), stack_field(examples, "label"));
          },
      .inputs = {"words", "word_counts", "order", "sentence_counts"},
  };
}

}  // namespace
}  // namespace dpcheck::models
