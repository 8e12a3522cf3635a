#include "engine/cpp/cpp_adapter.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include "engine/cpp/call_sites.h"
#include "engine/cpp/cpp_model.h"
#include "engine/cpp/settings.h"
#include "engine/devices/devices.h"
#include "engine/tensors/tree.h"
#include "engine/worker/serve.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

struct Registered {
  std::string built_for;
  std::string name;
  ScenarioFactory factory = nullptr;
};

std::vector<Registered>& registry() {
  static std::vector<Registered> registered;
  return registered;
}

class CppAdapter final : public Adapter {
 public:
  CppAdapter(Scenario scenario, std::vector<std::string> models)
      : scenario_(std::move(scenario)), models_(std::move(models)) {
    if (!scenario_.model || !scenario_.batches) throw BadScenario("a scenario needs `model` and `batches`");
  }

  Description describe() override {
    return {
        .declared = {scenario_.strategies, scenario_.accept, scenario_.expect, scenario_.steps, scenario_.hard_splits},
        .has_shard = scenario_.shard != nullptr,
        .has_collate = scenario_.collate != nullptr,
        .models = models_};
  }

  int64_t batch_axis() const override { return scenario_.batch_dim; }

  void read_batches(int64_t seed, const std::function<bool(RawBatch)>& take) override {
    at::manual_seed(seed);
    for (const Value& batch : scenario_.batches()) {
      if (!take({batch, scenario_.collate ? std::ssize(batch.items) : 0})) return;
    }
  }

  Value fresh_copy(const Value& batch) override {
    return map_tensors(batch, [](const at::Tensor& tensor) { return tensor.clone(); });
  }
  Value collate(const Value& examples) override { return scenario_.collate(examples.items); }
  Value shard(const Value& batch, int rank, int world) override { return scenario_.shard(batch, rank, world); }

  GroupPtr join_group(const Trial& trial, const RankPlacement& placement) override {
    // Kept between scenarios, since NCCL takes seconds to set up.
    static auto& groups = *new std::map<int, GroupPtr>;
    if (trial.traits().shards_weights) throw CannotCheck("fsdp needs a Python model: LibTorch has no FSDP");
    if (!trial.has_ranks()) return {};
    if (!groups.contains(placement.group)) groups[placement.group] = make_group(placement, trial.devices);
    return groups[placement.group];
  }

  std::unique_ptr<Model> build(Session& session, int64_t seed) override {
    return build_cpp_model(scenario_, session, seed);
  }
  void show_gpus(int count, bool real) override {
    if (!real) set_virtual_gpus(count);
  }
  LazyLocation here() override { return cpp_site(); }
  Location step_line() override {
    Location line = cpp_site(/*outermost=*/true)();
    line.function.clear();
    return line;
  }
  std::string variable_name(const at::Tensor& /*tensor*/) override { return ""; }

 private:
  Scenario scenario_;
  std::vector<std::string> models_;
};

std::vector<Registered> load_plugin(const std::string& path) {
  registry().clear();
  if (dlopen(path.c_str(), RTLD_NOW) == nullptr)
    throw BadScenario(fmt::format("not a plugin that can be loaded: {}", dlerror()));
  if (registry().empty()) throw BadScenario("the plugin has no DPCHECK_SCENARIO");
  if (registry().front().built_for != DPCHECK_BUILT_FOR) {
    throw BadScenario(fmt::format("the plugin was built for {}, and this is " DPCHECK_BUILT_FOR ": build it again",
                                  registry().front().built_for));
  }
  return registry();
}

}  // namespace

std::unique_ptr<Adapter> make_cpp_adapter(Scenario scenario) {
  return std::make_unique<CppAdapter>(std::move(scenario), std::vector<std::string>());
}

std::unique_ptr<Adapter> load_cpp_adapter(const Source& source) {
  if (source.kind != Source::Kind::plugin) load_engine_library("libdpcheck_models.so");
  const std::vector<Registered> models = source.kind == Source::Kind::plugin ? load_plugin(source.path) : registry();
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const Registered& model : models) names.push_back(model.name);
  const SettingsConfig config(source.settings);
  const auto named = std::ranges::find_if(models, [&](const Registered& model) {
    return source.model.empty() || lower_case(model.name) == lower_case(source.model);
  });
  if (named == models.end())
    config.refuse("model.kind", fmt::format("unknown model `{}`{}", source.model, suggest(source.model, names)));
  config.has("model.kind");
  Scenario scenario = named->factory(config);
  config.refuse_unknown_keys();
  return std::make_unique<CppAdapter>(std::move(scenario), source.model.empty() ? names : std::vector<std::string>());
}

void serve_cpp(const std::string& devices, const AdapterLoader& load_adapter) {
  if (devices == "virtual") {
    load_engine_library("libdpcheck_virtual_gpu.so");
    set_virtual_gpus(1);
  } else {
    load_real_gpus();
  }
  note_error_sites();
  serve_requests(serve_forks(fork), load_adapter);
}

}  // namespace dpcheck

extern "C" bool dpcheck_register(const char* built_for, const char* name, dpcheck::ScenarioFactory factory) noexcept {
  dpcheck::registry().push_back({built_for, name, factory});
  return true;
}
