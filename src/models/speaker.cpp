// A deep LSTM over long clips with a very wide head. At its default sizes, 512 rows need 20 GB.
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct SpeakerOptions {
  RecurrentOptions rnn;
  int64_t features;
  int64_t projection;
  int64_t classes;
};

class Speaker : public torch::nn::Module {
 public:
  explicit Speaker(const SpeakerOptions& options)
      : dropout_(options.rnn.dropout),
        encoder_(
            register_module("encoder", std::make_shared<Recurrent>(options.features, without_dropout(options.rnn)))),
        project_(register_module("project", torch::nn::Linear(options.rnn.width(), options.projection))),
        classify_(register_module("classify", torch::nn::Linear(options.projection, options.classes))) {}

  at::Tensor forward(const at::Tensor& frames, const at::Tensor& lengths) {
    const at::Tensor last = encoder_->summary(encoder_->forward(frames, lengths).second);
    return classify_(torch::dropout(project_(last), dropout_, is_training()));
  }

 private:
  static RecurrentOptions without_dropout(RecurrentOptions options) {
    options.dropout = 0;
    return options;
  }

  double dropout_;
  std::shared_ptr<Recurrent> encoder_;
  torch::nn::Linear project_;
  torch::nn::Linear classify_;
};

DPCHECK_SCENARIO(speaker) {
  const SpeakerOptions options{RecurrentOptions{.hidden = 512, .layers = 3, .dropout = 0.5}.read(config),
                               config.integer("model.features", 80), config.integer("model.projection", 256),
                               config.integer("model.classes", 300'000, 2)};
  const Data data(config, 256, 800, 800);
  require_memory(config, "model.classes", {options.classes, options.projection});
  require_memory(config, "model.projection", {options.projection, options.rnn.width()});
  require_memory(config, "model.features", {options.features, data.steps() + 4 * options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<Speaker>(options); },
      .batches = data.batches([=](int64_t length) {
        return Value::dict(
            {{"inputs", torch::randn({length, options.features})}, {"label", torch::randint(options.classes, {})}});
      }),
      .step = classification_step,
      .collate = collate_labelled,
      .inputs = {"frames", "lengths"},
  };
}

}  // namespace
}  // namespace dpcheck::models
