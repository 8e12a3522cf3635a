// Looks for values of which each rank has only a term, and sums them.
#include <ATen/ATen.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <fmt/format.h>

#include "engine/intercept/collective_call.h"
#include "engine/intercept/interceptors.h"
#include "engine/parallel/collectives.h"

namespace dpcheck {
namespace {

// A DTensor keeps its own account of what is partial.
bool is_plain_number(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && !at::isTensorSubclassLike(tensor) && !tensor.is_nested() &&
         tensor.numel() > 0;
}

// The places among its values.
std::vector<size_t> plain_numbers(OpCall& call) {
  std::vector<size_t> places;
  for (size_t place = 0; place < call.values().size(); ++place) {
    if (call.values()[place].isTensor() && is_plain_number(call.values()[place].toTensor())) places.push_back(place);
  }
  return places;
}

// Tells apart the operators of one line.
std::string signature_of(OpCall& call) {
  std::string signature(call.name());
  for (const size_t place : plain_numbers(call)) {
    const at::Tensor& tensor = call.values()[place].toTensor();
    signature += fmt::format("/{}", tensor.dim() < 2 ? 0 : tensor.size(-1));
  }
  return signature;
}

Moments moments_of(const at::Tensor& tensor) {
  const at::NoGradGuard no_grad;
  const at::Tensor values = tensor.detach().to(at::kDouble).nan_to_num(0, 0, 0);
  // Plain sums are often zero, as after LayerNorm. Weights by column do not depend on how rows are dealt.
  const at::Tensor columns = tensor.dim() < 2 ? values.sum().view(1) : values.flatten(0, -2).sum(0);
  const at::Tensor weights = at::arange(columns.numel(), columns.options()).add(1).sin().add(2);
  return {tensor.sizes().vec(), values.square().sum().item<double>(), columns.dot(weights).item<double>(),
          tensor.requires_grad() && !tensor.is_leaf()};
}

bool is_forward(const OpCall& call) { return at::GradMode::is_enabled() && !in_backward() && !call.is_collective(); }

at::Tensor sum_over(const GroupPtr& group, const at::Tensor& term) {
  const Intercepting off(false);
  at::Tensor total = term.detach().clone(at::MemoryFormat::Contiguous);
  sum_in_place(group, total);
  return total;
}

at::Tensor with_sum(const Repair& sum, const at::Tensor& value, const GroupPtr& group) {
  // Every rank goes on with the whole value, so each term's gradient is the whole's.
  if (sum.is(repair::kCountOnce)) return value - value.detach() * (1 - 1.0 / group->getSize());
  if (!sum.is(repair::kSumGradient)) return value - value.detach() + sum_over(group, value);
  at::Tensor entry = value.alias();
  if (entry.requires_grad()) entry.register_hook([group](const at::Tensor& term) { return sum_over(group, term); });
  return entry;
}

}  // namespace

Interceptor tap_values(EventLog& log, int step, std::vector<Tap>& taps) {
  return [&log, step, &taps](OpCall& call) {
    if (log.step != step || !is_forward(call) || taps.size() >= kMostTaps ||
        call.name().find("empty") != std::string::npos)
      return call.proceed();
    Tap tap{signature_of(call)};
    for (const size_t place : plain_numbers(call)) tap.arguments.push_back(moments_of(call.values()[place].toTensor()));
    call.proceed();
    for (const at::Tensor& result : call.tensors()) {
      if (is_plain_number(result) && result.requires_grad()) tap.results.push_back(moments_of(result));
    }
    if (tap.results.empty()) return;
    tap.where = log.code().here()();
    taps.push_back(std::move(tap));
  };
}

Interceptor sum_values(EventLog& log, const Trial& trial, GroupFinder find_group) {
  return [&, find = std::move(find_group)](OpCall& call) {
    if (!is_forward(call)) return call.proceed();
    const std::string signature = signature_of(call);
    const Repair* of_result = nullptr;
    const auto group_for = [&](const Repair& sum) { return find(sum.integer(1), sum.integer(2)); };
    for (const Repair& sum : trial.repairs) {
      if (sum.subject != signature || !log.is_at(sum.where)) continue;
      if (sum.is(repair::kSumResult)) {
        of_result = &sum;
      } else if (const size_t place = plain_numbers(call).at(sum.integer(0)); !call.writes(place)) {
        call.values()[place] = with_sum(sum, call.values()[place].toTensor(), group_for(sum));
      }
    }
    call.proceed();
    if (of_result != nullptr)
      call.values()[0] = with_sum(*of_result, call.values()[0].toTensor(), group_for(*of_result));
  };
}

Interceptor regroup_sums(EventLog& log, const Trial& trial, GroupFinder find_group) {
  return [&, find = std::move(find_group)](OpCall& call) {
    if (!involves_group(call) || call.name() != "allreduce_") return call.proceed();
    const int written = group_of(call)->getSize();
    const auto elements = static_cast<double>(call.tensors().front().numel());
    const auto regroup = std::ranges::find_if(trial.repairs, [&](const Repair& one) {
      return one.is(repair::kRegroup) && one.integer(0) == written && (one.integer(1) != 0) == in_backward() &&
             (one.numbers.at(5) == 0 || one.numbers[5] == elements) && log.is_at(one.where);
    });
    if (regroup == trial.repairs.end()) return call.proceed();
    const int size = regroup->integer(2), stride = regroup->integer(3);
    const bool keeps_mean = regroup->integer(4) != 0;
    for (const at::Tensor& term : keeps_mean ? call.tensors() : std::vector<at::Tensor>())
      term.variable_data().mul_(static_cast<double>(written) / size);
    if (size == 1) return return_untouched(call);
    *call.argument("process_group") = find(size, stride);
    call.proceed();
  };
}

}  // namespace dpcheck
