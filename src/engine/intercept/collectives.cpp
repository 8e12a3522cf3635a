#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/custom_function.h>

#include "engine/intercept/collective_call.h"
#include "engine/intercept/interceptors.h"
#include "engine/parallel/collectives.h"

namespace dpcheck {
namespace {

// `shared` is the same on every rank, and was made from each rank's `own`: side by side, or summed.
struct SharedByRanks : torch::autograd::Function<SharedByRanks> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& own, const at::Tensor& shared,
                            const GroupPtr& group, double scale) {
    context->saved_data["group"] = group;
    context->saved_data["shape"] = own.sizes();
    context->saved_data["scale"] = scale;
    return shared.clone();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto group = context->saved_data["group"].toCustomClass<c10d::ProcessGroup>();
    const std::vector<int64_t> shape = context->saved_data["shape"].toIntVector();
    at::Tensor total = gradients[0].clone(at::MemoryFormat::Contiguous);
    sum_in_place(group, total);
    if (total.numel() != c10::multiply_integers(shape)) total = total.view({group->getSize(), -1})[group->getRank()];
    return {total.view(shape) * context->saved_data["scale"].toDouble(), {}, {}, {}};
  }
};

void attach_gradient(const at::Tensor& own, const std::vector<at::Tensor>& outputs, const GroupPtr& group,
                     double scale) {
  std::vector<at::Tensor> flat;
  flat.reserve(outputs.size());
  for (const at::Tensor& output : outputs) flat.push_back(output.detach().flatten());
  const at::Tensor shared = SharedByRanks::apply(own, at::cat(flat), group, scale);
  int64_t offset = 0;
  for (const at::Tensor& output : outputs) {
    output.copy_(shared.narrow(0, offset, output.numel()).view(output.sizes()));
    offset += output.numel();
  }
}

}  // namespace

Interceptor check_collectives(EventLog& log, const Trial& trial, RollCall& roll_call,
                              std::optional<CollectiveCall>& unmet) {
  return [&, skips = trial.has(repair::kSkipCollective)](OpCall& call) {
    // Only the deadline guards smaller groups.
    if (!involves_group(call) || group_of(call)->getSize() != roll_call.world()) return call.proceed();
    const LazyLocation site = log.code().here();
    if (skips && !in_backward() && trial.repairs.contains({repair::kSkipCollective, "", site()}))
      return return_untouched(call);

    const std::string name = collective_name(call.name());
    const std::string arguments = describe_arguments(call);
    const bool met_so_far = roll_call.answer() == RollCall::Answer::agreed;
    if (roll_call.announce(name + arguments) == RollCall::Answer::agreed) return call.proceed();
    if (met_so_far) unmet = {name, arguments, site(), in_backward()};
    TORCH_CHECK(false, "the other ranks do not call this ", name);
  };
}

Interceptor differentiate_collectives(EventLog& log, bool attach) {
  // A tensor is often detached only because the collective would ignore its history anyway.
  auto last_detached = std::make_shared<std::pair<at::Tensor, at::Tensor>>();
  return [&log, attach, last_detached](OpCall& call) {
    if (in_backward()) return call.proceed();
    if (call.name() == "detach" && call.values()[0].toTensor().requires_grad()) {
      const at::Tensor source = call.values()[0].toTensor();
      call.proceed();
      *last_detached = {call.values()[0].toTensor(), source};
      return;
    }
    const std::string name = call.is_collective() ? collective_name(call.name()) : "";
    if (name != "all_gather" && name != "all_reduce") return call.proceed();

    std::vector<at::Tensor> outputs = call.tensors();
    at::Tensor own = outputs.back();
    if (name == "all_gather") outputs.pop_back();
    if (name == "all_gather" && own.is_same(last_detached->first)) own = last_detached->second;
    if (!own.requires_grad()) return call.proceed();

    const bool attaches = attach && at::GradMode::is_enabled();
    log.note_tensor(Event::Kind::blind_collective, own, name);
    const GroupPtr group = group_of(call);
    const c10::IValue* reduction = call.argument("reduce_op");
    const bool averages = reduction != nullptr && *reduction->toCustomClass<c10d::ReduceOp>() == c10d::ReduceOp::AVG;
    if (attaches) own = own.clone();
    call.proceed();
    if (!attaches) return;
    if (const auto work = call.values().back().toCustomClass<c10d::Work>()) work->wait();
    attach_gradient(own, outputs, group, averages ? 1.0 / group->getSize() : 1.0);
  };
}

}  // namespace dpcheck
