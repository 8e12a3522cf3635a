// A classifier on the last state, over tokens or over frames of features.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct ClassifierOptions {
  RecurrentOptions rnn;
  int64_t features;  // 0 for tokens
  int64_t vocabulary;
  int64_t embedding;
  int64_t classes;
  std::string initial_state;
};

class Classifier : public torch::nn::Module {
 public:
  explicit Classifier(const ClassifierOptions& options) : options_(options) {
    if (options.features == 0)
      embed_ = register_module("embed", torch::nn::Embedding(options.vocabulary, options.embedding));
    encoder_ = register_module("encoder",
                               std::make_shared<Recurrent>(embed_ ? options.embedding : options.features, options.rnn));
    classify_ = register_module("classify", torch::nn::Linear(options.rnn.width(), options.classes));
  }

  at::Tensor forward(const at::Tensor& inputs, const at::Tensor& lengths) {
    State state;
    if (options_.initial_state == "device") state = zero_state(options_.rnn, inputs.size(0), inputs.device());
    if (options_.initial_state == "cpu") state = zero_state(options_.rnn, inputs.size(0), at::kCPU);
    state = encoder_->forward(embed_ ? embed_(inputs) : inputs, lengths, state).second;
    return classify_(torch::dropout(encoder_->summary(state), options_.rnn.dropout, is_training()));
  }

 private:
  ClassifierOptions options_;
  torch::nn::Embedding embed_{nullptr};
  std::shared_ptr<Recurrent> encoder_;
  torch::nn::Linear classify_{nullptr};
};

DPCHECK_SCENARIO(classifier) {
  const ClassifierOptions options{
      RecurrentOptions().read(config),           config.integer("model.features", 0, 0),
      config.integer("model.vocabulary", 50, 2), config.integer("model.embedding", 8),
      config.integer("model.classes", 4, 2),     config.choice("model.initial_state", {"none", "device", "cpu"})};
  const auto dtype = config.choice("data.dtype", {"float32", "float64"}) == "float64" ? at::kDouble : at::kFloat;
  const Data data(config);
  require_memory(config, "model.vocabulary", {options.vocabulary, options.embedding});
  require_memory(config, "model.embedding", {4, options.embedding, options.rnn.width()});
  require_memory(config, "model.classes", {options.classes, options.rnn.width()});
  require_memory(config, "model.features", {options.features, data.steps() + 4 * options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<Classifier>(options); },
      .batches = data.batches([=](int64_t length) {
        const at::Tensor inputs = options.features > 0 ? torch::randn({length, options.features}, dtype)
                                                       : torch::randint(1, options.vocabulary, {length});
        return Value::dict({{"inputs", inputs}, {"label", torch::randint(options.classes, {})}});
      }),
      .step = classification_step,
      .collate = collate_labelled,
      .inputs = {"inputs", "lengths"},
  };
}

}  // namespace
}  // namespace dpcheck::models
