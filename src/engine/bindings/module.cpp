// dpcheck._native: the engine, as a Python worker sees it.
#include <unistd.h>

#include <mutex>

#include "engine/bindings/live_run.h"
#include "engine/bindings/python_adapter.h"
#include "engine/devices/devices.h"
#include "engine/parallel/scatter_gather.h"
#include "engine/run/session.h"
#include "engine/tensors/statistics.h"
#include "engine/worker/serve.h"

namespace dpcheck {
namespace {

template <class Body>
auto without_gil(const Body& body) {
  const py::gil_scoped_release release;
  return body();
}

py::object route(Session& session, py::handle call, const py::function& wrapper) {
  const Value arguments = from_python(call);
  return to_python(without_gil([&] {
    return session.route(arguments, [&] {
      const py::gil_scoped_acquire gil;
      return from_python(wrapper());
    });
  }));
}

py::dict settings_of(const Session& session) {
  using namespace py::literals;
  const Trial& trial = session.trial();
  std::vector<int> devices;
  for (const c10::Device device : session.devices()) devices.push_back(device.index());
  std::vector<int> batches;
  batches.reserve(trial.batches.size());
  for (const BatchRecipe& batch : trial.batches) batches.push_back(batch.index);
  py::dict repairs;
  for (const Repair& repair : trial.repairs)
    repairs[repair.name.c_str()] =
        py::make_tuple(repair.subject, repair.numbers, py::bytes(repair.where.file), repair.where.line);
  return py::dict("strategy"_a = to_string(trial.strategy), "device"_a = session.device().str(), "devices"_a = devices,
                  "wrapped"_a = trial.wrapping == Wrapping::wrapper,
                  "float64"_a = trial.precision == Precision::float64, "provenance"_a = trial.has(Probe::provenance),
                  "repairs"_a = repairs, "watch"_a = trial.has(Probe::watch), "printed"_a = trial.has(Probe::printed),
                  "scans"_a = trial.has(Probe::rows), "notes_state"_a = trial.has(Probe::state), "batches"_a = batches,
                  "sharded"_a = trial.traits().shards_weights, "finds_layout"_a = trial.has(Probe::layout));
}

void note(Session& session, const std::string& kind, const std::string& subject, py::handle place) {
  static const std::map<std::string, Event::Kind> kinds{{"parameters_listed", Event::Kind::parameters_listed},
                                                        {"output_returned", Event::Kind::output_returned},
                                                        {"bypass", Event::Kind::bypass},
                                                        {"buffer_saved", Event::Kind::buffer_saved},
                                                        {"model_moved", Event::Kind::model_moved},
                                                        {"state_written", Event::Kind::state_written},
                                                        {"reentrant_checkpoint", Event::Kind::reentrant_checkpoint},
                                                        {"parameter_defined", Event::Kind::parameter_defined}};
  session.note(kinds.at(kind), subject, to_location(place));
}

void serve(bool real_gpus, const py::function& fork) {
  if (real_gpus) load_real_gpus();
  const Channel channel = serve_forks([&] { return fork().cast<pid_t>(); });
  const py::gil_scoped_release release;
  serve_requests(channel, load_python_adapter);
}

py::dict statistics_of(const at::Tensor& reference, const at::Tensor& candidate) {
  using namespace py::literals;
  static std::once_flag loaded;
  if (reference.is_cuda() && !has_virtual_gpus()) std::call_once(loaded, load_real_gpus);
  const ErrorStatistics found = without_gil([&] { return error_statistics(reference, candidate); });
  return py::dict("norm_l2"_a = found.norm_l2, "norm_max"_a = found.norm_max, "error_l2"_a = found.error_l2,
                  "error_max"_a = found.error_max, "reference_nans"_a = found.reference_nans,
                  "unmatched"_a = found.unmatched);
}

void define_module(py::module_& module) {
  py::class_<Session>(module, "Session")
      .def("settings", settings_of)
      .def("route", route)
      .def("enter",
           [](Session& session, py::handle call) {
             py::object entered = to_python(session.enter(from_python(call)));
             Intercepting::set(true);  // a subclass of the wrapper may have started this thread itself
             return entered;
           })
      .def("returned", [](Session& session, py::handle output) { session.returned(from_python(output)); })
      .def("weigh", [](Session& session, py::handle output) { return to_python(session.weigh(from_python(output))); })
      .def("as_replica",
           [](Session& /*session*/, int index, const py::function& body) {
             const ReplicaScope scope(index);
             return body();
           })
      .def("aside",
           [](Session& /*session*/, const py::function& body) {
             const Intercepting off(false);
             return body();
           })
      .def("inside_call", &Session::inside_call)
      .def("drew_random", &Session::note_random_draw)
      .def("note", note);
  define_live_run(module);
  module.def("serve", serve);
  module.def("error_statistics", statistics_of);  // for its tests and its benchmark

  // The C++ wrapper's rules, for holding them against Python's.
  module.def("scatter", [](py::handle value, const std::vector<c10::Device>& devices, int64_t axis) {
    py::list shards;
    for (const Value& shard : scatter(from_python(value), devices, axis)) shards.append(to_python(shard));
    return shards;
  });
  module.def("gather", [](py::handle outputs, c10::Device device, int64_t axis) {
    return to_python(gather(from_python(outputs).items, device, axis));
  });
}

}  // namespace
}  // namespace dpcheck

PYBIND11_MODULE(_native, module) { dpcheck::define_module(module); }
