#include "engine/intercept/interceptor.h"

#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <mutex>

namespace dpcheck {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

// Shared, since a thread of the user's may outlive its trial.
std::shared_ptr<const std::vector<Interceptor>> active_chain;
std::mutex chain_mutex;

auto current_chain() {
  const std::scoped_lock lock(chain_mutex);
  return active_chain;
}

// The old one ends outside the lock, since its destructors may call operators.
void set_chain(std::shared_ptr<const std::vector<Interceptor>> chain) {
  const std::scoped_lock lock(chain_mutex);
  active_chain.swap(chain);
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  // A functional collective, as DTensor calls them, is seen as the plain one that it makes.
  if (op.schema().name().starts_with("_c10d_functional::"))
    return op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  const c10::impl::ExcludeDispatchKeyGuard outermost_only(kKey);
  const auto chain = current_chain();
  OpCall(op, *stack, chain ? std::span(*chain) : std::span<const Interceptor>()).proceed();
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
}

}  // namespace

std::string_view OpCall::name() const {
  const std::string_view full = op_.schema().name();
  return full.substr(full.find("::") + 2);
}

bool OpCall::is_collective() const { return op_.schema().name().starts_with("c10d::"); }

std::vector<at::Tensor> OpCall::tensors() {
  std::vector<at::Tensor> found;
  for (const c10::IValue& value : values())
    for_each_tensor(value, [&](const at::Tensor& one) { found.push_back(one); });
  return found;
}

c10::IValue* OpCall::argument(std::string_view name) {
  const std::optional<int> index = op_.schema().argumentIndexWithName(name);
  return index ? &values()[*index] : nullptr;
}

bool OpCall::writes(size_t index) const {
  const c10::AliasInfo* alias = op_.schema().arguments()[index].alias_info();
  return alias != nullptr && alias->isWrite();
}

void OpCall::proceed() {
  if (rest_.empty()) return op_.callBoxed(stack_);
  OpCall inner(op_, stack_, rest_.subspan(1));
  rest_.front()(inner);
}

void OpCall::replace(const std::vector<c10::IValue>& values) {
  stack_.resize(base_);
  stack_.insert(stack_.end(), values.begin(), values.end());
}

void for_each_tensor(const c10::IValue& value, const std::function<void(const at::Tensor&)>& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList() || value.isIntList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
}

c10::IValue change_tensors(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList() || value.isIntList()) return value;
  const c10::List<c10::IValue> list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, change_tensors(list.get(i), change));
  return list;
}

bool in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

InterceptorChain::InterceptorChain(std::vector<Interceptor> interceptors) {
  set_chain(std::make_shared<const std::vector<Interceptor>>(std::move(interceptors)));
}

InterceptorChain::~InterceptorChain() { set_chain(nullptr); }

Intercepting::Intercepting(bool on) : before_(c10::impl::tls_is_dispatch_key_included(kKey)) { set(on); }

void Intercepting::set(bool on) { c10::impl::tls_set_dispatch_key_included(kKey, on); }

}  // namespace dpcheck
