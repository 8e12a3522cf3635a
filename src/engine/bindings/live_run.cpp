#include "engine/bindings/live_run.h"

#include "engine/bindings/python_adapter.h"
#include "engine/bindings/shards.h"
#include "engine/script/live_run.h"
#include "engine/tensors/digest.h"

namespace dpcheck {
namespace {

class PythonObserver final : public ScriptObserver {
 public:
  explicit PythonObserver(py::object observer) : observer_(share(std::move(observer))) {}

  LazyLocation here() override {
    const py::gil_scoped_acquire gil;
    return [place = to_location(observer_->attr("here")())] { return place; };
  }
  // Python notes a script's bypasses itself.
  Location step_line() override { return {}; }
  std::string variable_name(const at::Tensor& tensor) override { return tell<std::string>("variable_name", tensor); }

  void before_collective(const CollectiveCall& call, int ranks, bool of_activations) override {
    tell<void>("before_collective", call.operation, call.arguments, call.in_backward, ranks, of_activations);
  }
  void after_collective(const CollectiveCall& /*call*/, bool of_whole_world) override {
    tell<void>("after_collective", of_whole_world);
  }
  int drew(std::string_view operation, const at::Tensor& result) override {
    return tell<int>("drew", operation, result);
  }
  void first_use_of_gpu(int index) override { tell<void>("first_use_of_gpu", index); }
  GroupPtr group(int size, int stride) override { return tell<GroupPtr>("group", size, stride); }
  void stop() override { tell<void>("stop"); }

 private:
  template <class Result, class... Arguments>
  Result tell(const char* method, const Arguments&... arguments) {
    const py::gil_scoped_acquire gil;
    return observer_->attr(method)(arguments...).template cast<Result>();
  }

  std::shared_ptr<py::object> observer_;
};

// It lasts as long as the process, since the script's threads may run operators until the very end.
LiveRun* start_live_run(const py::bytes& folder, py::object observer, bool has_ranks) {
  // NOLINTNEXTLINE(cppcoreguidelines-owning-memory)
  return new LiveRun(std::string(folder), *new PythonObserver(std::move(observer)), has_ranks);
}

void end_step(LiveRun& run, NamedTensors parameters, NamedTensors buffers, std::vector<std::string> without_gradient,
              std::optional<double> loss, py::handle group, py::handle pieces) {
  const Update update{std::move(parameters),
                      std::move(buffers),
                      std::move(without_gradient),
                      loss,
                      group.is_none() ? GroupPtr() : group.cast<GroupPtr>(),
                      to_pieces(pieces)};
  const py::gil_scoped_release release;
  run.end_step(update);
}

// torch can give a group its backends only once.
struct GroupMembers : c10d::ProcessGroup {
  using ProcessGroup::backendTypeToBackend_;
  using ProcessGroup::deviceTypeToBackend_;
  using ProcessGroup::store_;
};
using BackendPtr = c10::intrusive_ptr<c10d::Backend>;

void renew_group(const GroupPtr& group, const c10::intrusive_ptr<c10d::Store>& store,
                 const std::vector<std::pair<BackendPtr, BackendPtr>>& old_and_new) {
  const auto renew = [&](auto& backends) {
    for (auto& [key, backend] : backends) {
      for (const auto& [old, renewed] : old_and_new) backend = backend == old ? renewed : backend;
    }
  };
  renew((*group).*&GroupMembers::deviceTypeToBackend_);
  renew((*group).*&GroupMembers::backendTypeToBackend_);
  (*group).*& GroupMembers::store_ = store;
}

}  // namespace

void define_live_run(py::module_& module) {
  py::class_<LiveRun>(module, "LiveRun")
      .def("session", &LiveRun::session, py::return_value_policy::reference)
      .def("attach", [](LiveRun& run, py::object model) { run.attach(python_model(std::move(model))); })
      .def("take_over", &LiveRun::take_over)
      .def("join", &LiveRun::join)
      .def("leave", &LiveRun::leave)
      .def("begin_steps", &LiveRun::begin_steps)
      .def("set_constant_draws", &LiveRun::set_constant_draws)
      .def("set_tensors", &LiveRun::set_tensors)
      .def("set_gpus", &LiveRun::set_gpus)
      .def("nudge_weights", &LiveRun::nudge_weights)
      .def("set_layout", [](LiveRun& run, py::handle stored) { run.set_layout(to_layout(stored)); })
      .def("fill_pieces",
           [](const LiveRun& run, py::handle own, py::handle first_run, at::ScalarType computed_in) {
             run.fill_pieces(to_pieces(own), to_pieces_of_ranks(first_run), computed_in);
           })
      .def("note_input", &LiveRun::note_input, py::call_guard<py::gil_scoped_release>())
      .def("end_step", end_step)
      .def("skip_reduction", &LiveRun::skip_reduction, py::call_guard<py::gil_scoped_release>())
      .def("skip_step", &LiveRun::skip_step)
      .def("set_skipping", &LiveRun::set_skipping)
      .def("finish", [](LiveRun& run, py::handle told, bool stopped) {
        run.finish(told.is_none() ? std::nullopt : std::optional(to_failure(told.cast<py::tuple>())), stopped);
      });
  module.def("start_live_run", start_live_run, py::return_value_policy::reference);
  module.def("renew_group", renew_group);
  define_shards(module);
  module.def("intercept", &Intercepting::set);
  module.def("digest", [](const at::Tensor& tensor) {
    const Intercepting off(false);
    return digest(tensor);
  });
}

}  // namespace dpcheck
