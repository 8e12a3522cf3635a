#include "engine/script/watchers.h"

#include <ATen/Context.h>

#include <algorithm>

namespace dpcheck {

Interceptor watch_draws(ScriptObserver& observer) {
  return [&observer](OpCall& call) {
    static constexpr std::array kStems{"rand",        "normal",  "uniform", "bernoulli",       "multinomial",
                                       "exponential", "poisson", "cauchy",  "_standard_gamma", "_sample_dirichlet"};
    if (!call.op().hasTag(at::Tag::nondeterministic_seeded) ||
        std::ranges::none_of(kStems, [&](const char* stem) { return call.name().starts_with(stem); }))
      return call.proceed();
    const std::vector<c10::IValue> arguments = call.copy_values();
    call.proceed();
    for (int again = observer.drew(call.name(), call.values()[0].toTensor()); again > 0; --again) {
      call.replace(arguments);
      call.proceed();
    }
  };
}

Interceptor watch_gpus(ScriptObserver& observer) {
  return [&observer, used = std::make_shared<std::atomic<uint64_t>>()](OpCall& call) {
    // A barrier's tensor is torch's own, and NCCL never touches it.
    const bool counts = !call.name().starts_with("empty") && !call.name().starts_with("barrier");
    call.proceed();
    for (const at::Tensor& tensor : counts ? call.tensors() : std::vector<at::Tensor>()) {
      const uint64_t bit = tensor.is_cuda() ? uint64_t{1} << (static_cast<unsigned>(tensor.get_device()) % 64) : 0;
      if ((used->fetch_or(bit) & bit) != bit) observer.first_use_of_gpu(static_cast<int>(tensor.get_device()));
    }
  };
}

Interceptor share_cards() {
  return [](OpCall& call) {
    for (c10::IValue& value : call.values()) {
      if (value.isDevice() && value.toDevice().is_cuda() && value.toDevice().index() > 0)
        value = c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(value.toDevice().index() % at::getNumGPUs()));
    }
    call.proceed();
  };
}

Interceptor switched(const std::atomic<bool>& on, Interceptor inner) {
  return [&on, act = std::move(inner)](OpCall& call) { on ? act(call) : call.proceed(); };
}

}  // namespace dpcheck
