#include "engine/cpp/cpp_model.h"

#include <c10/util/ScopeExit.h>

#include "engine/cpp/call_sites.h"
#include "engine/cpp/reducer.h"
#include "engine/cpp/replicas.h"
#include "engine/memory/kept.h"
#include "engine/parallel/collectives.h"
#include "engine/parallel/scatter_gather.h"
#include "engine/run/session.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

class CppModel final : public Model, public Wrapped {
 public:
  CppModel(const Scenario& scenario, Session& session, int64_t seed)
      : scenario_(scenario), session_(session), seed_(seed), net_(build()) {
    move_module(*net_.module, session.device(), session.trial().precision);
  }

  void wrap() override {
    const Trial& trial = session_.trial();
    if (!trial.has_ranks() || trial.wrapping != Wrapping::wrapper) return;
    broadcast_from_first(session_.group(), net_.module->parameters());
    reducer_.emplace(session_.group(), parameters(),
                     scenario_.find_unused_parameters || trial.has(repair::kFindUnused));
  }

  at::Tensor step(const Value& batch) override {
    try {
      const at::Tensor loss = scenario_.step ? scenario_.step(*this, batch, session_.device()) : default_step(batch);
      if (loss.defined() && loss.requires_grad()) loss.backward();
      return loss;
    } catch (...) {
      throw current_user_error();
    }
  }

  Value call(const Value& given) override {
    Value arguments = given;
    if (arguments.names.empty()) {
      for (size_t i = 0; i < given.items.size(); ++i) {
        arguments.names.push_back(i < scenario_.inputs.size() ? scenario_.inputs[i] : "argument" + std::to_string(i));
      }
    }
    Value output =
        session_.route(arguments, [&] { return reducer_ ? call_rank(arguments) : call_replicas(arguments); });
    session_.returned(output);
    return output;
  }

  torch::nn::Module& module() override { return *net_.module; }
  void forget_carried_state() override { carried = {}; }
  std::vector<Holder> holders() override { return {{"carried", count_bytes(carried), count_nodes(carried)}}; }
  void release(const std::string& /*holder*/) override {
    carried = map_tensors(carried, [](const at::Tensor& tensor) { return tensor.detach(); });
  }
  NamedTensors parameters() override { return parameters_of(*net_.module); }
  NamedTensors buffers() override { return buffers_of(*net_.module); }
  int64_t split_axis() const override { return scenario_.batch_dim; }

  // C++ has no way to list a module's other members.
  std::function<void()> save_state() override {
    std::vector<std::pair<at::Tensor, at::Tensor>> saved;
    for (const auto& [name, buffer] : buffers()) saved.emplace_back(buffer, buffer.detach().clone());
    return [saved] {
      for (const auto& [buffer, value] : saved) buffer.set_data(value.clone());
    };
  }

  Value forward(const Value& arguments) override { return net_.forward(session_.enter(arguments)); }

  std::vector<Value> scatter(const Value& arguments, const std::vector<c10::Device>& devices) override {
    return dpcheck::scatter(arguments, devices, split_axis());
  }

  // As in Python, replicas are made for each call and thrown away after it.
  std::vector<Value> forward_replicas(const std::vector<Value>& shards) override {
    std::vector<c10::Device> devices = session_.devices();
    devices.erase(devices.begin() + std::ssize(shards), devices.end());
    std::vector<Net> replicas;
    for (size_t i = 0; i < shards.size(); ++i) {
      replicas.push_back(net_.clone ? net_.clone() : build());
      link_replica(replicas.back(), net_, devices[i], i == 0);
    }
    return parallel_apply(devices, [&](size_t i) { return replicas[i].forward(session_.enter(shards[i])); });
  }

  Value gather(const std::vector<Value>& outputs, c10::Device device) override {
    return dpcheck::gather(outputs, device, split_axis());
  }

 private:
  Net build() const {
    const auto restore = c10::make_scope_exit([dtype = c10::get_default_dtype()] { c10::set_default_dtype(dtype); });
    c10::set_default_dtype(caffe2::TypeMeta::Make<float>());
    at::manual_seed(seed_);
    return scenario_.model();
  }

  at::Tensor default_step(const Value& batch) {
    const bool spread =
        batch.kind == Value::Kind::tuple || batch.kind == Value::Kind::list || batch.kind == Value::Kind::dict;
    return session_.weigh(call(spread ? batch : Value::tuple(batch)));
  }

  Value call_replicas(const Value& arguments) {
    const Intercepting off(false);
    return gather(forward_replicas(scatter(arguments, session_.devices())), session_.device());
  }

  Value call_rank(const Value& arguments) {
    if (!session_.trial().has(repair::kKeepBuffers)) broadcast_from_first(session_.group(), net_.module->buffers());
    Value output = forward(arguments.to(session_.device()));
    if (reducer_ && synchronize_gradients && at::GradMode::is_enabled()) reducer_->expect_backward();
    return output;
  }

  const Scenario& scenario_;
  Session& session_;
  int64_t seed_;
  Net net_;
  std::optional<Reducer> reducer_;
};

}  // namespace

std::unique_ptr<Model> build_cpp_model(const Scenario& scenario, Session& session, int64_t seed) {
  try {
    return std::make_unique<CppModel>(scenario, session, seed);
  } catch (...) {
    throw current_user_error();
  }
}

}  // namespace dpcheck
