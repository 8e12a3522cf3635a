#include "engine/intercept/remembered_draws.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "engine/tensors/record.h"

namespace dpcheck {

void RememberedDraws::around(OpCall& call) {
  constexpr size_t kMostBytes = size_t{1} << 30U;
  constexpr int64_t kLeastEntries = 1 << 16U;
  if (call.name() != "uniform_" && call.name() != "normal_") return call.proceed();
  const std::vector<c10::IValue> arguments = call.copy_values();
  const at::Tensor& target = arguments[0].toTensor();
  const bool plain = target.is_cpu() && target.is_contiguous() && target.numel() >= kLeastEntries &&
                     !(target.requires_grad() && at::GradMode::is_enabled());
  if (!plain || !call.argument("generator")->isNone()) return call.proceed();

  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::string key = c10::str(call.name(), arguments[1], ' ', arguments[2], target.dtype(), target.sizes(),
                                   bytes_of(generator.get_state()));
  if (const auto known = draws_.find(key); known != draws_.end()) {
    target.copy_(known->second.values);
    generator.set_state(known->second.state_after);
    return call.replace({target});
  }
  call.proceed();
  if (bytes_ + target.nbytes() > kMostBytes) return;
  bytes_ += target.nbytes();
  draws_[key] = {snapshot(target), generator.get_state()};
}

}  // namespace dpcheck
