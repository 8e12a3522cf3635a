// A language model whose state is carried from one batch to the next.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "models/data.h"
#include "models/recurrent.h"

namespace dpcheck::models {
namespace {

struct LanguageModelOptions {
  RecurrentOptions rnn;
  int64_t vocabulary;
  int64_t embedding;
  bool rows_first;  // the state crosses the wrapper as (rows, layers, hidden)
};

State swap_axes(State state, bool wanted) {
  for (at::Tensor& part : state) part = wanted ? part.transpose(0, 1).contiguous() : part;
  return state;
}

class LanguageModel : public torch::nn::Module {
 public:
  explicit LanguageModel(const LanguageModelOptions& options)
      : rows_first_(options.rows_first),
        embed_(register_module("embed", torch::nn::Embedding(options.vocabulary, options.embedding))),
        rnn_(register_module("rnn", std::make_shared<Recurrent>(options.embedding, options.rnn))),
        decode_(register_module("decode", torch::nn::Linear(options.rnn.width(), options.vocabulary))) {}

  std::tuple<at::Tensor, State> forward(const at::Tensor& words, const at::Tensor& lengths, const State& state) {
    const auto [outputs, last] = rnn_->forward(embed_(words), lengths, swap_axes(state, rows_first_));
    return {decode_(unpack(outputs, words.size(1))), swap_axes(last, rows_first_)};
  }

 private:
  bool rows_first_;
  torch::nn::Embedding embed_;
  std::shared_ptr<Recurrent> rnn_;
  torch::nn::Linear decode_;
};

DPCHECK_SCENARIO(language_model) {
  const LanguageModelOptions options{
      RecurrentOptions{.layers = 2}.read(config, /*may_look_ahead=*/false), config.integer("model.vocabulary", 40, 2),
      config.integer("model.embedding", 8),
      config.choice("model.state_layout", {"rows_first", "layers_first"}) == "rows_first"};
  const bool detaches = config.flag("model.detach_state", true);
  require_memory(config, "model.vocabulary", {options.vocabulary, options.embedding + options.rnn.width()});
  require_memory(config, "model.embedding", {4, options.embedding, options.rnn.width()});
  return {
      .model = [=] { return std::make_shared<LanguageModel>(options); },
      .batches = Data(config).batches([=](int64_t length) {
        const at::Tensor text = torch::randint(options.vocabulary, {length + 1});
        return Value::dict({{"words", text.slice(0, 0, -1)}, {"following", text.slice(0, 1)}});
      }),
      .step =
          [=](Wrapped& model, const Value& batch, c10::Device device) {
            const Value moved = batch.to(device);
            auto state = from_value<State>(model.carried);
            if (state.empty())
              state = swap_axes(zero_state(options.rnn, moved[0].tensor.size(0), device), options.rows_first);
            const Value output = model(moved[0], moved[1], state);
            state = from_value<State>(output[1]);
            for (at::Tensor& part : state) part = detaches ? part.detach() : part;
            model.carried = state;
            const at::Tensor loss = sequence_loss(output[0].tensor, moved[2].tensor);
            loss.backward({}, /*retain_graph=*/!detaches);
            return loss.detach();
          },
      .collate =
          [](const std::vector<Value>& examples) {
            return Value::tuple(stack_field(examples, "words"), field_lengths(examples, "words"),
                                stack_field(examples, "following", kIgnored));
          },
      .inputs = {"words", "lengths", "state"},
  };
}

}  // namespace
}  // namespace dpcheck::models
