// Note [Collectives]
// A process group keeps one backend for CUDA tensors; on virtual GPUs that is Gloo, which is handed aliases. They are
// swapped in at BackendSelect, after dispatch has chosen the group's CUDA backend and before that backend sees them.
//
// A collective is finished when its call returns. NCCL too runs a group's collectives in order and their futures'
// callbacks at once, on the calling thread, and DDP's communication hooks rely on that. Sends and receives stay
// asynchronous, or two ranks that both begin with isend would wait for each other.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include <unistd.h>

#include <mutex>
#include <set>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/faults.h"
#include "virtual_gpu/kernels.h"
#include "virtual_gpu/refusal.h"
#include "virtual_gpu/shapes_only.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::IValue;
using torch::jit::Stack;
using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

Tensors tensors_in(const IValue& value) {
  Tensors all;
  for_each_tensor(value, [&](const at::Tensor& tensor) { all.push_back(tensor); });
  return all;
}

WorkPtr finished(const Tensors& results) {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(results);
  return c10d::Work::create_from_future(future);
}

/// A send or receive under way, which keeps the memory behind its aliases alive.
class Transfer final : public c10d::Work {
 public:
  Transfer(WorkPtr work, Tensors tensors) : work_(std::move(work)), tensors_(std::move(tensors)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    // NCCL's work may be waited for twice, but a second wait on Gloo's would expect a second message.
    if (!done_) done_ = work_->wait(timeout);
    return done_;
  }
  bool isCompleted() override { return done_ || work_->isCompleted(); }
  int sourceRank() const override { return work_->sourceRank(); }
  Tensors result() override { return tensors_; }
  void abort() override { work_->abort(); }

 private:
  WorkPtr work_;
  Tensors tensors_;
  bool done_ = false;
};

/// One c10d call, with aliases among its arguments.
class Call {
 public:
  Call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack arguments)
      : op_(op), keys_(keys), arguments_(std::move(arguments)) {}

  WorkPtr start() const {
    Stack stack = arguments_;
    op_.redispatchBoxed(keys_, &stack);
    return stack.back().isNone() ? WorkPtr() : stack.back().toCustomClass<c10d::Work>();
  }

  /// Runs the collective to completion, and emulates the cases that NCCL accepts and Gloo does not.
  void run() {
    const std::string& name = op_.schema().name();
    if (name == "c10d::alltoall_") return exchange_lists();
    if (name == "c10d::allgather_" && uneven(tensors_in(arguments_[0]))) return gather_uneven();
    if (name == "c10d::allreduce_" || name == "c10d::reduce_" || name == "c10d::broadcast_") {
      for (const at::Tensor& tensor : tensors_in(arguments_[0])) {
        TORCH_CHECK_VALUE(tensor.is_sparse() || tensor.is_non_overlapping_and_dense(), "Tensors must be contiguous");
      }
    }
    if (name == "c10d::_allgather_base_" || name == "c10d::_reduce_scatter_base_" ||
        name.ends_with("tensor_coalesced_")) {
      // NCCL only counts elements, while Gloo cuts along the first axis.
      replace_tensors(arguments_[0], [](const at::Tensor& output) { return output.view(-1); });
      replace_tensors(arguments_[1], [](const at::Tensor& input) { return input.reshape(-1); });
    }
    const bool average = replace_average_by_sum();
    if (const WorkPtr work = start()) work->wait();
    if (!average) return;
    for (const at::Tensor& sum : tensors_in(arguments_[0])) {
      sum.div_(group()->getSize(), sum.is_floating_point() ? std::nullopt : std::optional<std::string_view>("trunc"));
    }
  }

  /// NCCL looks at the ranks' devices when a group first communicates.
  void refuse_shared_device(c10::Device device) {
    static std::mutex mutex;
    static std::set<c10::weak_intrusive_ptr<c10d::Backend>> checked;
    const auto backend = group();
    if (const std::scoped_lock lock(mutex); !checked.emplace(backend).second) return;
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    std::string card = host.data() + device.str();
    for (const char* variable : {"CUDA_VISIBLE_DEVICES", "NCCL_HOSTID", "DPCHECK_NODE"}) {
      const char* value = std::getenv(variable);
      card += value != nullptr ? value : "";
    }
    const auto own = static_cast<int64_t>(std::hash<std::string>()(card));
    std::vector<int64_t> cards(backend->getSize());
    cards.at(backend->getRank()) = own;
    Tensors summed{at::from_blob(cards.data(), {std::ssize(cards)}, at::kLong)};
    const at::DisableRecordFunctionGuard not_the_scripts;
    backend->allreduce(summed)->wait();
    TORCH_CHECK_WITH(
        DistBackendError, std::set(cards.begin(), cards.end()).size() == cards.size(),
        "NCCL error: invalid usage. Duplicate GPU detected: two ranks are on the same CUDA device, and rank ",
        backend->getRank(), " is on ", device);
  }

  /// Injects the link fault into the results, if the devices at both ends of that link take part.
  void cross_faulty_link(c10::Device device) {
    std::array<int64_t, 2> ends = faulty_link_ends(device);
    Tensors counted{at::from_blob(ends.data(), {2}, at::kLong)};
    group()->allreduce(counted)->wait();
    if (ends[0] > 0 && ends[1] > 0) fault_in_collective(device, arguments_[0]);
  }

 private:
  static bool uneven(const Tensors& tensors) {
    return std::ranges::any_of(tensors, [&](const at::Tensor& one) { return one.sizes() != tensors[0].sizes(); });
  }

  IValue* find(const char* name) {
    const auto position = op_.schema().argumentIndexWithName(name);
    return position ? &arguments_[*position] : nullptr;
  }

  c10::intrusive_ptr<c10d::Backend> group() {
    return find("process_group")->toCustomClass<c10d::ProcessGroup>()->getBackend(c10::kCUDA);
  }

  bool replace_average_by_sum() {
    IValue* reduction = find("reduce_op");
    if (reduction == nullptr) return false;
    const auto kind = reduction->toCustomClass<c10d::ReduceOp>()->op_;
    if (kind == c10d::ReduceOp::PREMUL_SUM) multiply_inputs(*reduction->toCustomClass<c10d::ReduceOp>());
    if (kind == c10d::ReduceOp::PREMUL_SUM || kind == c10d::ReduceOp::AVG)
      *reduction = c10::make_intrusive<c10d::ReduceOp>(c10d::ReduceOp::SUM);
    return kind == c10d::ReduceOp::AVG;
  }

  void multiply_inputs(const c10d::ReduceOp& reduction) {
    const auto& factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement&>(*reduction.supplement_);
    const double by = factor.tensor_factor.defined() ? factor.tensor_factor.item<double>() : factor.double_factor;
    if (op_.schema().name().find("reduce_scatter") != std::string::npos)
      return replace_tensors(arguments_[1], [&](const at::Tensor& input) { return input * by; });
    for (const at::Tensor& input : tensors_in(arguments_[0])) input.mul_(by);
  }

  void gather_uneven() {
    const Tensors outputs = tensors_in(arguments_[0]);
    outputs.at(group()->getRank()).copy_(tensors_in(arguments_[1]).at(0));
    c10d::BroadcastOptions options;
    options.rootRank = 0;
    for (const at::Tensor& output : outputs) {
      Tensors one{output};
      group()->broadcast(one, options)->wait();
      ++options.rootRank;
    }
  }

  void exchange_lists() {
    const Tensors outputs = tensors_in(arguments_[0]);
    const auto join = [](Tensors tensors, std::vector<int64_t>& sizes) {
      for (at::Tensor& tensor : tensors) {
        sizes.push_back(tensor.numel());
        tensor = tensor.reshape(-1);
      }
      return at::cat(tensors);
    };
    std::vector<int64_t> output_sizes;
    std::vector<int64_t> input_sizes;
    at::Tensor output = join(outputs, output_sizes);
    at::Tensor input = join(tensors_in(arguments_[1]), input_sizes);
    const Tensors received = output.split_with_sizes(output_sizes);  // first, because Gloo takes the sizes away
    group()->alltoall_base(output, input, output_sizes, input_sizes)->wait();
    for (size_t rank = 0; rank < outputs.size(); ++rank) outputs[rank].copy_(received[rank].view_as(outputs[rank]));
  }

  const c10::OperatorHandle& op_;
  c10::DispatchKeySet keys_;
  Stack arguments_;
};

void communicate(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  if (!keys.has_backend(c10::BackendComponent::CUDABit)) return op.redispatchBoxed(keys, stack);

  const c10::FunctionSchema& schema = op.schema();
  Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const IValue outputs = arguments[0];  // every c10d operator names what it writes first
  const BelowAutograd below_autograd;
  Aliases aliases;
  c10::Device device = c10::kCPU;
  for (IValue& argument : arguments) {
    replace_tensors(argument, [&](const at::Tensor& tensor) {
      if (tensor.is_cuda()) device = tensor.device();
      return aliases.to_host(tensor);
    });
  }

  const bool skipped = skip_collective(schema, arguments);
  Call call(op, keys, std::move(arguments));
  WorkPtr work;
  if (schema.name() == "c10d::send" || schema.name().starts_with("c10d::recv")) {
    work = c10::make_intrusive<Transfer>(call.start(), tensors_in(outputs));
  } else {
    // NCCL picks the device of a barrier by the rank.
    if (device.is_cuda() && schema.name() != "c10d::barrier") call.refuse_shared_device(device);
    if (!skipped) call.run();
    if (injected_fault == FaultKind::link) call.cross_faulty_link(device);
    aliases.write_back();  // a sparse sum has new indices
    work = finished(tensors_in(outputs));
  }
  if (schema.returns().size() == 2) stack->push_back(outputs);
  stack->emplace_back(std::move(work));
}

// DDP's own timer for CUDA devices records real CUDA events.
class HostTimer final : public c10d::Timer {
 public:
  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const auto from = getTimestamp(start);
    const auto to = getTimestamp(end);
    if (!from || !to || *to < *from) return std::nullopt;
    return *to - *from;
  }
};

}  // namespace

void install_collectives() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    const auto op = dispatcher.findSchema(name);
    if (!op || !op->hasKernelForDispatchKey(c10::DispatchKey::CUDA) || op->schema().returns().empty()) continue;
    register_kernel(name, c10::DispatchKey::BackendSelect, c10::KernelFunction::makeFromBoxedFunction<&communicate>());
  }
  c10d::TimerRegistry()->Register(
      c10::kCUDA, [](c10::Device /*device*/) { return std::make_unique<HostTimer>(); }, c10::REGISTRY_PREFERRED);
}

}  // namespace dpcheck::virtual_gpu
