// A convolution over the columns of a picture, a recurrent layer and CTC, as in text recognition.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct CrnnOptions {
  RecurrentOptions rnn;
  int64_t features;
  int64_t channels;
  int64_t classes;
  bool batch_norm;
};

class Crnn : public torch::nn::Module {
 public:
  explicit Crnn(const CrnnOptions& options)
      : conv_(register_module("conv", torch::nn::Conv2d(torch::nn::Conv2dOptions(1, options.channels, 3).padding(1)))),
        encoder_(
            register_module("encoder", std::make_shared<Recurrent>(options.channels * options.features, options.rnn))),
        classify_(register_module("classify", torch::nn::Linear(options.rnn.width(), options.classes))) {
    if (options.batch_norm) norm_ = register_module("norm", torch::nn::BatchNorm2d(options.channels));
  }

  at::Tensor forward(const at::Tensor& pictures, const at::Tensor& widths) {
    at::Tensor maps = conv_(pictures.unsqueeze(1));
    if (norm_) maps = norm_(maps);
    at::Tensor columns = torch::gelu(maps).transpose(1, 2).flatten(2);
    if (!norm_) columns = torch::layer_norm(columns, {columns.size(2)});
    return classify_(unpack(encoder_->forward(columns, widths).first, pictures.size(1))).log_softmax(2);
  }

 private:
  torch::nn::Conv2d conv_;
  torch::nn::BatchNorm2d norm_{nullptr};
  std::shared_ptr<Recurrent> encoder_;
  torch::nn::Linear classify_;
};

DPCHECK_SCENARIO(crnn) {
  const CrnnOptions options{RecurrentOptions{.bidirectional = true}.read(config), config.integer("model.features", 6),
                            config.integer("model.channels", 4), config.integer("model.classes", 9, 2),
                            config.choice("model.norm", {"layer", "batch"}) == "batch"};
  const Data data(config, 8, 6, 16);
  require_memory(config, "model.features",
                 {options.features, options.channels, data.steps() + 4 * options.rnn.width()});
  require_memory(config, "model.classes", {options.classes, options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<Crnn>(options); },
      .batches = data.batches([=](int64_t width) {
        // Short enough for a blank between any two letters.
        return Value::dict({{"picture", torch::randn({width, options.features})},
                            {"text", torch::randint(1, options.classes, {(width + 2) / 3})}});
      }),
      .step =
          [](Wrapped& model, const Value& batch, c10::Device device) {
            const at::Tensor log_odds = model(batch[0].to(device), batch[1]).tensor.transpose(0, 1);
            return torch::ctc_loss(log_odds, batch[2].to(device).tensor, batch[1].tensor, batch[3].tensor);
          },
      .collate =
          [](const std::vector<Value>& examples) {
            return Value::tuple(stack_field(examples, "picture"), field_lengths(examples, "picture"),
                                stack_field(examples, "text"), field_lengths(examples, "text"));
          },
      .inputs = {"pictures", "widths"},
  };
}

}  // namespace
}  // namespace dpcheck::models
