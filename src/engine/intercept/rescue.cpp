// An operator that fails, and succeeds once one thing about its arguments is changed, has shown what was wrong.
#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include "engine/intercept/interceptors.h"

namespace dpcheck {
namespace {

struct Operand {
  at::Tensor tensor;
  size_t argument = 0;
};

std::string dtype_name(at::ScalarType dtype) { return std::string(c10::getDtypeNames(dtype).first); }

class Rescue {
 public:
  Rescue(OpCall& call, EventLog& log, const std::vector<c10::IValue>& arguments)
      : call_(call), log_(log), arguments_(arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      // By contract, these stay on the CPU.
      if (call.argument_name(i) == "batch_sizes") continue;
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) operands_.push_back({tensor, i});
      });
    }
  }

  bool move_strays() {
    if (on_one_device()) return false;
    const c10::Device home = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
    const auto written =
        std::ranges::find_if(operands_, [&](const Operand& one) { return call_.writes(one.argument); });
    const c10::Device target = written != operands_.end() ? written->tensor.device() : home;
    const auto is_lengths = [&](const Operand& one) { return call_.argument_name(one.argument).ends_with("lengths"); };
    if (!retry([&](const Operand& one) {
          return is_lengths(one) && one.tensor.is_cpu() ? one.tensor : one.tensor.to(target);
        })) {
      return false;
    }
    for (const Operand& one : operands_) {
      const at::Tensor& tensor = one.tensor;
      if (tensor.device() == home || (tensor.is_cpu() && (is_lengths(one) || (tensor.dim() == 0 && target == home))))
        continue;
      log_.note_tensor(tensor.is_cpu() ? Event::Kind::stray_on_cpu : Event::Kind::stray_on_gpu, tensor,
                       fmt::format("lies on {}, and `{}` runs on {}", tensor.device().str(), call_.name(), home.str()));
    }
    return true;
  }

  // NCCL takes only tensors on the GPU, and a collective's results are written in place.
  bool move_collective() {
    const c10::Device home = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
    const auto on_cpu = std::ranges::find_if(operands_, [](const Operand& one) { return one.tensor.is_cpu(); });
    std::vector<std::pair<at::Tensor, at::Tensor>> moved;
    const auto move = [&](const Operand& one) { return moved.emplace_back(one.tensor, one.tensor.to(home)).second; };
    if (on_cpu == operands_.end() || !retry(move) || call_.values().empty()) return false;
    if (const auto work = call_.values().back().toCustomClass<c10d::Work>()) work->wait();
    for (const auto& [original, copy] : moved) original.variable_data().copy_(copy.detach());
    log_.note_tensor(Event::Kind::stray_on_cpu, on_cpu->tensor,
                     "lies on cpu, and NCCL's collectives run on " + home.str());
    return true;
  }

  bool move_lengths() {
    if (!on_one_device() || operands_.empty() || operands_.front().tensor.is_cpu()) return false;
    for (const Operand& lengths : operands_) {
      if (lengths.argument == 0 || !at::isIntegralType(lengths.tensor.scalar_type(), false)) continue;
      if (!retry([&](const Operand& one) { return &one == &lengths ? one.tensor.cpu() : one.tensor; })) continue;
      log_.note_tensor(
          Event::Kind::lengths_on_gpu, lengths.tensor,
          fmt::format("lies on {}, and `{}` takes it only on the CPU", lengths.tensor.device().str(), call_.name()));
      return true;
    }
    return false;
  }

  bool cast(at::ScalarType weights) {
    if (cast_where(weights, [](const Operand& one) { return one.tensor.is_floating_point(); })) return true;
    for (const Operand& suspect : operands_) {
      for (const at::ScalarType dtype : {at::kLong, weights, at::kBool}) {
        // Only a cast that keeps every value says that the dtype alone was wrong.
        const at::Tensor& tensor = suspect.tensor;
        if (!tensor.to(dtype).to(tensor.scalar_type()).equal(tensor)) continue;
        if (dtype == at::kBool && call_.name().starts_with("index")) continue;  // a mask means something else
        if (cast_where(dtype, [&](const Operand& one) { return &one == &suspect; })) return true;
      }
    }
    return cast_where(weights, [](const Operand& /*one*/) { return true; });
  }

 private:
  bool on_one_device() const {
    return std::ranges::all_of(operands_,
                               [&](const Operand& one) { return one.tensor.device() == operands_[0].tensor.device(); });
  }

  bool cast_where(at::ScalarType dtype, const std::function<bool(const Operand&)>& chosen) {
    const auto changes = [&](const Operand& one) {
      return chosen(one) && !call_.writes(one.argument) && one.tensor.scalar_type() != dtype;
    };
    if (std::ranges::none_of(operands_, changes)) return false;
    if (!retry([&](const Operand& one) { return changes(one) ? one.tensor.to(dtype) : one.tensor; })) return false;
    for (const Operand& one : operands_) {
      if (!changes(one)) continue;
      log_.note_tensor(Event::Kind::cast, one.tensor,
                       fmt::format("is {}, and `{}` needs {}", dtype_name(one.tensor.scalar_type()), call_.name(),
                                   dtype_name(dtype)));
    }
    return true;
  }

  bool retry(const std::function<at::Tensor(const Operand&)>& change) {
    try {
      std::vector<c10::IValue> changed;
      changed.reserve(arguments_.size());
      for (size_t i = 0; i < arguments_.size(); ++i) {
        changed.push_back(change_tensors(arguments_[i], [&](const at::Tensor& tensor) {
          const auto operand = std::ranges::find_if(
              operands_, [&](const Operand& one) { return one.argument == i && one.tensor.is_same(tensor); });
          return operand == operands_.end() ? tensor : change(*operand);
        }));
      }
      call_.replace(changed);
      call_.proceed();
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  }

  OpCall& call_;
  EventLog& log_;
  const std::vector<c10::IValue>& arguments_;
  std::vector<Operand> operands_;
};

at::ScalarType weights_dtype(const NamedTensors& parameters) {
  for (const auto& [name, parameter] : parameters) {
    if (parameter.is_floating_point()) return parameter.scalar_type();
  }
  return c10::get_default_dtype_as_scalartype();
}

}  // namespace

Interceptor rescue_operators(EventLog& log, const Trial& trial, const NamedTensors& parameters) {
  return [&](OpCall& call) {
    const std::vector<c10::IValue> arguments = call.copy_values();
    try {
      call.proceed();
    } catch (const c10::Error&) {
      Rescue rescue(call, log, arguments);
      if (call.is_collective()) {
        if (!trial.has(repair::kMoveStrays) || !rescue.move_collective()) throw;
        return;
      }
      const bool rescued = (trial.has(repair::kMoveStrays) && rescue.move_strays()) ||
                           (trial.has(repair::kLengthsToCpu) && rescue.move_lengths()) ||
                           (trial.has(repair::kCastDtypes) && rescue.cast(weights_dtype(parameters)));
      if (!rescued) throw;
    }
  };
}

}  // namespace dpcheck
