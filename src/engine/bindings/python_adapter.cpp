#include "engine/bindings/python_adapter.h"

#include "engine/run/session.h"

namespace dpcheck {
namespace {

using Gil = py::gil_scoped_acquire;

// Runs the user's code, with the GIL, and turns what it raises into a UserError.
template <class Body>
auto in_user_code(const Body& body) {
  const Gil gil;
  try {
    return body();
  } catch (const py::error_already_set& error) {
    throw UserError(to_failure(py::module_::import("dpcheck._adapter.errors")
                                   .attr("explain")(error.value(), error.trace() ? error.trace() : py::none())));
  }
}

std::vector<Value> values_in(const py::object& sequence) {
  std::vector<Value> values;
  for (const py::handle item : sequence) values.push_back(from_python(item));
  return values;
}

py::list list_of(const std::vector<Value>& values) {
  py::list list;
  for (const Value& value : values) list.append(to_python(value));
  return list;
}

class PythonModel final : public Model {
 public:
  explicit PythonModel(py::object model) : model_(share(std::move(model))) {}
  PythonModel(const PythonModel&) = delete;
  PythonModel& operator=(const PythonModel&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): close() only drops references
  ~PythonModel() override { ask<void>("close"); }

  void wrap() override {
    in_user_code([&] { call("wrap"); });
  }
  at::Tensor step(const Value& batch) override {
    return in_user_code([&] { return from_python(call("step", to_python(batch))).tensor; });
  }

  void forget_carried_state() override { ask<void>("forget_carried_state"); }
  std::vector<Holder> holders() override {
    const Gil gil;
    std::vector<Holder> found;
    for (const auto& [name, bytes, nodes, place] :
         call("holders").cast<std::vector<std::tuple<std::string, int64_t, int64_t, py::object>>>())
      found.push_back({name, bytes, nodes, to_location(place)});
    return found;
  }
  void release(const std::string& holder) override {
    const Gil gil;
    call("release", holder);
  }
  NamedTensors parameters() override { return ask<NamedTensors>("parameters"); }
  NamedTensors buffers() override { return ask<NamedTensors>("buffers"); }
  int64_t split_axis() const override { return ask<int64_t>("split_axis"); }
  bool moves_arguments() const override { return ask<bool>("moves_arguments"); }

  std::function<void()> save_state() override {
    const Gil gil;
    return [restore = share(call("save_state"))] {
      const Gil held;
      (*restore)();
    };
  }

  Value forward(const Value& arguments) override {
    const Gil gil;
    return from_python(call("forward", to_python(arguments)));
  }
  std::vector<Value> scatter(const Value& arguments, const std::vector<c10::Device>& devices) override {
    std::vector<int> indices;
    indices.reserve(devices.size());
    for (const c10::Device& device : devices) indices.push_back(device.index());
    const Gil gil;
    return values_in(call("scatter", to_python(arguments), indices));
  }
  std::vector<Value> forward_replicas(const std::vector<Value>& shards) override {
    const Gil gil;
    return values_in(call("forward_replicas", list_of(shards)));
  }
  Value gather(const std::vector<Value>& outputs, c10::Device device) override {
    const Gil gil;
    return from_python(call("gather", list_of(outputs), static_cast<int>(device.index())));
  }

 private:
  template <class... Arguments>
  py::object call(const char* method, const Arguments&... arguments) const {
    return model_->attr(method)(arguments...);
  }
  template <class Result>
  Result ask(const char* method) const {
    const Gil gil;
    return call(method).cast<Result>();
  }

  std::shared_ptr<py::object> model_;
};

class PythonAdapter final : public Adapter {
 public:
  explicit PythonAdapter(py::object scenario)
      : scenario_(share(std::move(scenario))), frames_(share(py::module_::import("dpcheck._adapter.frames"))) {}

  Description describe() override {
    const Gil gil;
    using Words = std::vector<std::string>;
    return {.declared = {get<Words>("strategies"), get<Words>("accept"), get<Words>("expect"),
                         get<std::optional<int>>("steps"), get<std::optional<bool>>("hard_splits")},
            .has_wrap = !scenario_->attr("wrap").is_none(),
            .has_shard = !scenario_->attr("shard").is_none(),
            .has_collate = !scenario_->attr("collate").is_none(),
            .shard_place = to_location(scenario_->attr("shard_place")),
            .sees_loss = get<bool>("sees_loss"),
            .hidden_libraries = get<std::vector<std::string>>("hidden_libraries")};
  }

  int64_t batch_axis() const override {
    const Gil gil;
    return get<int64_t>("batch_dim");
  }

  void read_batches(int64_t seed, const std::function<bool(RawBatch)>& take) override {
    in_user_code([&] {
      for (const py::handle batch : scenario_->attr("read_batches")(seed)) {
        const bool has_examples = !scenario_->attr("collate").is_none();
        if (!take({from_python(batch), has_examples ? static_cast<int64_t>(py::len(batch)) : 0})) return;
      }
    });
  }

  Value fresh_copy(const Value& batch) override { return change("fresh_copy", batch); }
  Value collate(const Value& examples) override { return change("collate", examples); }
  Value shard(const Value& batch, int rank, int world) override { return change("shard", batch, rank, world); }

  GroupPtr join_group(const Trial& trial, const RankPlacement& placement) override {
    const int wanted = trial.traits().process_per_gpu ? placement.group : 0;
    const StorePtr store = wanted != 0 && wanted != group_ ? group_store(placement) : StorePtr();
    const Gil gil;
    const py::object groups = py::module_::import("dpcheck._adapter.groups");
    if (std::exchange(group_, wanted) != wanted) groups.attr("leave")();
    if (store) groups.attr("join")(store, placement.rank, placement.world);
    return wanted != 0 ? groups.attr("world")().cast<GroupPtr>() : GroupPtr();
  }

  std::unique_ptr<Model> build(Session& session, int64_t seed) override {
    return in_user_code([&]() -> std::unique_ptr<Model> {
      return std::make_unique<PythonModel>(
          scenario_->attr("build")(py::cast(&session, py::return_value_policy::reference), seed));
    });
  }

  void show_gpus(int count, bool real) override {
    const Gil gil;
    py::module_::import(real ? "dpcheck._adapter.cards" : "dpcheck.virtual_gpu").attr(real ? "show" : "install")(count);
  }

  LazyLocation here() override {
    const Gil gil;
    return [place = to_location(frames_->attr("here")())] { return place; };
  }
  Location step_line() override {
    const Gil gil;
    return to_location(frames_->attr("step_line")());
  }
  std::string variable_name(const at::Tensor& tensor) override {
    const Gil gil;
    return frames_->attr("variable_name")(tensor).cast<std::string>();
  }

 private:
  template <class Result>
  Result get(const char* name) const {
    return scenario_->attr(name).cast<Result>();
  }
  template <class... Arguments>
  Value change(const char* function, const Value& value, Arguments... arguments) {
    return in_user_code([&] { return from_python(scenario_->attr(function)(to_python(value), arguments...)); });
  }

  std::shared_ptr<py::object> scenario_;
  std::shared_ptr<py::object> frames_;
  int group_ = 0;
};

}  // namespace

Failure to_failure(const py::tuple& told) {
  return {told[0].cast<bool>() ? Failure::Kind::out_of_memory : Failure::Kind::exception,
          told[1].cast<std::string>(),
          told[2].cast<std::string>(),
          to_location(told[3]),
          0,
          told[4].cast<int>()};
}

std::unique_ptr<Model> python_model(py::object model) { return std::make_unique<PythonModel>(std::move(model)); }

Location to_location(py::handle place) {
  if (place.is_none()) return {};
  // A file's name need not be UTF-8, so it comes as bytes.
  auto [file, line, function, module] = place.cast<std::tuple<std::string, int, std::string, std::string>>();
  return {file, line, function, module};
}

std::unique_ptr<Adapter> load_python_adapter(const Source& source) {
  return in_user_code([&]() -> std::unique_ptr<Adapter> {
    if (source.kind == Source::Kind::captured) {
      return std::make_unique<PythonAdapter>(
          py::module_::import("dpcheck._replay.scenario").attr("load")(py::bytes(source.path), source.model));
    }
    const char* loader = source.kind == Source::Kind::pickled ? "load_pickled" : "load_file";
    return std::make_unique<PythonAdapter>(
        py::module_::import("dpcheck._adapter.scenario").attr(loader)(py::bytes(source.path)));
  });
}

}  // namespace dpcheck
