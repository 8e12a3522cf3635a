// Describe a C++ model to dpcheck. See docs/cpp.md.
#pragma once

#include <torch/version.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dpcheck/config.h"
#include "dpcheck/net.h"
#include "dpcheck/value.h"

namespace dpcheck {

// The model as a step sees it: on the CPU, on one GPU, or spread over several.
class Wrapped {
 public:
  virtual ~Wrapped() = default;

  template <class... Arguments>
  Value operator()(const Arguments&... arguments) {
    return call(Value::tuple(to_value(arguments)...));
  }

  virtual Value call(const Value& arguments) = 0;
  virtual torch::nn::Module& module() = 0;

  // While false, calls leave gradients unaveraged between ranks, as under `no_sync`.
  bool synchronize_gradients = true;

  // State that the step keeps from batch to batch, such as an RNN's hidden state.
  Value carried;
};

// The members mean what the same names mean in a Python scenario. Only `model` and `batches` are required.
struct Scenario {
  std::function<Net()> model;
  std::function<std::vector<Value>()> batches;
  std::function<at::Tensor(Wrapped& model, const Value& batch, c10::Device device)> step;
  std::function<Value(const std::vector<Value>& examples)> collate;
  std::function<Value(const Value& batch, int rank, int world)> shard;
  std::vector<std::string> inputs;  // names for the arguments of `forward`, which findings use
  int64_t batch_dim = 0;
  bool find_unused_parameters = false;
  std::vector<std::string> strategies;
  std::vector<std::string> accept;
  std::vector<std::string> expect;
  std::optional<int> steps;
  std::optional<bool> hard_splits;
};

using ScenarioFactory = Scenario (*)(const Config&);

}  // namespace dpcheck

// Plugins are compatible at source level only, so each says what it was built for.
#define DPCHECK_BUILT_FOR \
  "dpcheck " DPCHECK_VERSION " and torch " C10_STRINGIZE(TORCH_VERSION_MAJOR) "." C10_STRINGIZE(TORCH_VERSION_MINOR)

extern "C" bool dpcheck_register(const char* built_for, const char* name, dpcheck::ScenarioFactory factory) noexcept;

// Defines a scenario that `dpcheck run plugin.so` finds. The body has `config`, and returns a dpcheck::Scenario.
#define DPCHECK_SCENARIO(name)                                                                                       \
  static dpcheck::Scenario dpcheck_scenario_##name(const dpcheck::Config& config);                                   \
  static const bool dpcheck_registered_##name = dpcheck_register(DPCHECK_BUILT_FOR, #name, dpcheck_scenario_##name); \
  static dpcheck::Scenario dpcheck_scenario_##name([[maybe_unused]] const dpcheck::Config& config)
