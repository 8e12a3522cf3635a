// Note [Intercepting operators]
// Python's dispatch modes reach neither DataParallel's threads nor C++ models. So the engine takes a dispatch key
// that LibTorch keeps for tests. It lies above autograd and autocast, which means that an interceptor sees
// `lstm` or `dropout` as the user called them, and that whatever it does to the arguments is differentiated.
// The key is thread-local: autograd carries it into backward, and each Adapter turns it on in its replicas.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace dpcheck {

class OpCall;
using Interceptor = std::function<void(OpCall&)>;

// One call of an operator on its way through the interceptors.
class OpCall {
 public:
  OpCall(const c10::OperatorHandle& op, torch::jit::Stack& stack, std::span<const Interceptor> rest)
      : op_(op), stack_(stack), base_(stack.size() - op.schema().arguments().size()), rest_(rest) {}

  const c10::OperatorHandle& op() const { return op_; }
  std::string_view name() const;  // without its namespace
  bool is_collective() const;

  // The arguments before proceed(), and the results after.
  std::span<c10::IValue> values() { return std::span(stack_).subspan(base_); }
  std::vector<c10::IValue> copy_values() { return {values().begin(), values().end()}; }
  std::vector<at::Tensor> tensors();

  c10::IValue* argument(std::string_view name);
  const std::string& argument_name(size_t index) const { return op_.schema().arguments()[index].name(); }
  bool writes(size_t index) const;
  bool aliases(size_t index) const { return op_.schema().arguments()[index].alias_info() != nullptr; }

  // Runs the later interceptors and the operator.
  void proceed();

  // Puts other values in place of the present ones: arguments to proceed with, or results to return.
  void replace(const std::vector<c10::IValue>& values);

 private:
  const c10::OperatorHandle& op_;
  torch::jit::Stack& stack_;
  size_t base_;
  std::span<const Interceptor> rest_;
};

void for_each_tensor(const c10::IValue& value, const std::function<void(const at::Tensor&)>& visit);
c10::IValue change_tensors(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change);

bool in_backward();

// The interceptors of the process, outermost first, for as long as this lives.
class InterceptorChain {
 public:
  explicit InterceptorChain(std::vector<Interceptor> interceptors);
  InterceptorChain(const InterceptorChain&) = delete;
  InterceptorChain& operator=(const InterceptorChain&) = delete;
  ~InterceptorChain();
};

// Whether this thread's operators go through the chain: on in the user's code, off in the engine's.
class Intercepting {
 public:
  explicit Intercepting(bool on);
  Intercepting(const Intercepting&) = delete;
  Intercepting& operator=(const Intercepting&) = delete;
  ~Intercepting() { set(before_); }

  static void set(bool on);

 private:
  bool before_;
};

}  // namespace dpcheck
