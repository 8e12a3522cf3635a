#include <ATen/ATen.h>
#include <fmt/format.h>

#include "engine/intercept/interceptors.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Origin::Kind;

struct Lookup {
  at::Tensor indices;
  at::Tensor table;
  int64_t size = 0;
};

std::vector<Lookup> lookups(OpCall& call) {
  std::vector<Lookup> found;
  const c10::IValue* index = call.argument("index");
  const c10::IValue* indices = call.argument("indices");
  const c10::IValue* dim = call.argument("dim");
  if (call.values().empty() || !call.values()[0].isTensor()) return found;
  const at::Tensor& table = call.values()[0].toTensor();
  if (!table.defined() || table.dim() == 0) return found;
  if (index != nullptr && index->isTensor() && dim != nullptr && dim->isInt() && std::abs(dim->toInt()) < table.dim()) {
    found.push_back({index->toTensor(), table, table.size(dim->toInt())});
  } else if (call.name() == "embedding") {
    found.push_back({indices->toTensor(), table, table.size(0)});
  } else if (indices != nullptr && indices->isList()) {
    int64_t axis = 0;
    for (const c10::IValue& item : indices->toListRef()) {
      const bool present = item.isTensor() && item.toTensor().defined();
      if (present && axis < table.dim()) found.push_back({item.toTensor(), table, table.size(axis)});
      axis += present && item.toTensor().scalar_type() == at::kBool ? item.toTensor().dim() : 1;
    }
  }
  return found;
}

// On a real GPU a bad index is an assert that ruins the context and surfaces at some later line.
void check_indices(OpCall& call, EventLog& log) {
  for (const auto& [indices, table, size] : lookups(call)) {
    if ((indices.scalar_type() != at::kLong && indices.scalar_type() != at::kInt) || indices.numel() == 0) continue;
    if (const std::string source = log.origin_of(indices).name; !source.empty()) log.note(Event::Kind::lookup, source);
    const auto largest = indices.max().item<int64_t>();
    if (largest < size) continue;
    const std::string name = log.code().variable_name(table);
    const std::string detail = fmt::format("holds {}, and {} has {} entries", largest,
                                           name.empty() ? "the tensor that it indexes" : "`" + name + "`", size);
    log.note(Event::Kind::bad_index, log.origin_of(indices).name, detail);
    TORCH_CHECK_INDEX(false, "index ", largest, " is out of bounds for a dimension of size ", size);
  }
}

// A tensor keeps the name of the one that its values stem from, unless they stem from several.
std::string inherited_name(const std::vector<at::Tensor>& inputs, const at::Tensor& result, const EventLog& log) {
  if (result.is_floating_point() && std::ranges::count_if(inputs, &at::Tensor::is_floating_point) > 1) return "";
  for (const at::Tensor& input : inputs) {
    if (inputs.size() > 1 && result.is_floating_point() != input.is_floating_point()) continue;
    if (std::string name = log.origin_of(input).name; !name.empty()) return name;
  }
  return "";
}

}  // namespace

Interceptor trace_provenance(EventLog& log) {
  return [&log, bypassed = std::make_shared<std::atomic<int>>(-1)](OpCall& call) {
    if (in_backward() || call.is_collective() || log.step < 0) return call.proceed();
    check_indices(call, log);
    const std::vector<at::Tensor> inputs = call.tensors();
    for (const at::Tensor& input : inputs) {
      const Origin origin = log.origin_of(input);
      if (origin.kind == Kind::buffer && call.writes(0) && input.is_same(inputs[0])) {
        log.note(Event::Kind::state_written, origin.name);
      } else if (origin.kind == Kind::parameter && !log.inside_call && bypassed->exchange(log.step) != log.step) {
        Location line = log.code().step_line();
        const std::string method = std::exchange(line.function, "");
        if (line.known()) log.note_at(Event::Kind::bypass, method, origin.name, [line] { return line; });
      }
    }
    const bool is_view = !inputs.empty() && call.aliases(0) && call.name() != "to";
    call.proceed();

    const LazyLocation site = log.code().here();
    for (const at::Tensor& result : call.tensors()) {
      if (std::ranges::any_of(inputs, [&](const at::Tensor& input) { return input.is_same(result); })) continue;
      Origin origin = is_view ? log.origin_of(inputs[0]) : Origin{.name = inherited_name(inputs, result, log)};
      if (!origin.made && origin.kind == Kind::computed) origin.made = site;
      log.set_origin(result, std::move(origin));
    }
  };
}

}  // namespace dpcheck
