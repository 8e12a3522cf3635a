#include "engine/intercept/collective_call.h"

#include <fmt/format.h>

namespace dpcheck {

GroupPtr group_of(OpCall& call) { return call.argument("process_group")->toCustomClass<c10d::ProcessGroup>(); }

bool involves_group(OpCall& call) {
  return call.is_collective() && call.name() != "send" && !call.name().starts_with("recv") &&
         call.argument("process_group") != nullptr;
}

std::string collective_name(std::string_view name) {
  const std::vector<std::pair<std::string_view, std::string_view>> spellings{{"allreduce", "all_reduce"},
                                                                             {"allgather", "all_gather"},
                                                                             {"alltoall", "all_to_all"},
                                                                             {"reduce_scatter", "reduce_scatter"}};
  for (const auto& [inner, outer] : spellings) {
    if (name.find(inner) != std::string_view::npos) return std::string(outer);
  }
  return std::string(name.substr(0, name.find_last_not_of('_') + 1));
}

std::string describe_arguments(OpCall& call) {
  const std::string name = collective_name(call.name());
  if (name.ends_with("barrier") || name == "all_to_all" || name == "scatter") return "";
  int64_t elements = 0;
  std::string dtype;
  for_each_tensor(call.values()[name == "gather" ? 1 : 0], [&](const at::Tensor& tensor) {
    elements += tensor.numel();
    dtype = c10::getDtypeNames(tensor.scalar_type()).first;
  });
  const c10::IValue* root = call.argument("root_rank");
  return fmt::format("{} x {}", elements, dtype) + (root != nullptr ? fmt::format(", root {}", root->toInt()) : "");
}

void return_untouched(OpCall& call) {
  auto done = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  done->markCompleted(c10::List<at::Tensor>(call.tensors()));
  const size_t count = call.op().schema().returns().size();
  std::vector<c10::IValue> results(call.values().begin(), call.values().begin() + static_cast<ptrdiff_t>(count));
  if (count > 0) results.back() = c10d::Work::create_from_future(done);
  call.replace(results);
}

}  // namespace dpcheck
